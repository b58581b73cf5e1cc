EXTRA_DIST += tests/install/check.sh

installcheck-local:
	CC='$(CC)' PKG_CONFIG='$(PKG_CONFIG)' $(SHELL) $(srcdir)/tests/install/check.sh \
	    '$(abs_srcdir)' '$(bindir)' '$(pkgconfigdir)'
