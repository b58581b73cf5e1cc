lib_libinternal_la_SOURCES += \
	lib/rewrite/acyclic.c lib/rewrite/acyclic.h \
	lib/rewrite/egraph.c lib/rewrite/egraph.h \
	lib/rewrite/eliminate.c lib/rewrite/eliminate.h \
	lib/rewrite/explain.c lib/rewrite/explain.h \
	lib/rewrite/extract.c lib/rewrite/extract.h \
	lib/rewrite/fusion/chain.c lib/rewrite/fusion/chain.h \
	lib/rewrite/fusion/encode.c lib/rewrite/fusion/encode.h \
	lib/rewrite/fusion/layout.c lib/rewrite/fusion/layout.h \
	lib/rewrite/fusion/offer.c \
	lib/rewrite/fusion/region.c lib/rewrite/fusion/region.h \
	lib/rewrite/fusion/route.c lib/rewrite/fusion/route.h \
	lib/rewrite/fusion/sketch.c lib/rewrite/fusion/sketch.h \
	lib/rewrite/fusion/space.c lib/rewrite/fusion/space.h \
	lib/rewrite/fusion/stage.c lib/rewrite/fusion/stage.h \
	lib/rewrite/match.c lib/rewrite/match.h \
	lib/rewrite/pattern.c lib/rewrite/pattern.h \
	lib/rewrite/rule.h \
	lib/rewrite/rule_file.c \
	lib/rewrite/rules/absorb.c \
	lib/rewrite/rules/algebra.c \
	lib/rewrite/rules/concat.c \
	lib/rewrite/rules/identities.c \
	lib/rewrite/rules/narrow.c \
	lib/rewrite/rules/rules.c lib/rewrite/rules/rules.h \
	lib/rewrite/rules/sibling.c \
	lib/rewrite/rules/taps.c \
	lib/rewrite/rules/views.c \
	lib/rewrite/rules/weights.c \
	lib/rewrite/rules/whole.c \
	lib/rewrite/saturate.c lib/rewrite/saturate.h \
	lib/rewrite/schedule.c \
	lib/rewrite/search.c lib/rewrite/search.h \
	lib/rewrite/selection.c lib/rewrite/selection.h \
	lib/rewrite/show.c \
	lib/rewrite/state.h \
	lib/rewrite/term.c lib/rewrite/term.h \
	lib/rewrite/trial.c lib/rewrite/trial.h \
	lib/rewrite/wide.c lib/rewrite/wide.h

check_PROGRAMS += \
	tests/rewrite/access \
	tests/rewrite/egraph \
	tests/rewrite/extract \
	tests/rewrite/fusion \
	tests/rewrite/random \
	tests/rewrite/rule_file \
	tests/rewrite/rules
