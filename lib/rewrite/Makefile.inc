lib_libinternal_la_SOURCES += \
	lib/rewrite/acyclic.c lib/rewrite/acyclic.h \
	lib/rewrite/egraph.c lib/rewrite/egraph.h \
	lib/rewrite/eliminate.c lib/rewrite/eliminate.h \
	lib/rewrite/extract.c lib/rewrite/extract.h \
	lib/rewrite/match.c lib/rewrite/match.h \
	lib/rewrite/pattern.c lib/rewrite/pattern.h \
	lib/rewrite/rule.h \
	lib/rewrite/rules/algebra.c \
	lib/rewrite/rules/concat.c \
	lib/rewrite/rules/identities.c \
	lib/rewrite/rules/narrow.c \
	lib/rewrite/rules/rules.c lib/rewrite/rules/rules.h \
	lib/rewrite/rules/sibling.c \
	lib/rewrite/rules/views.c \
	lib/rewrite/rules/weights.c \
	lib/rewrite/saturate.c lib/rewrite/saturate.h \
	lib/rewrite/search.h \
	lib/rewrite/term.c lib/rewrite/term.h

check_PROGRAMS += \
	tests/rewrite/extract
