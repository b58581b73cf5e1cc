lib_libinternal_la_SOURCES += \
	lib/cost/fit.c lib/cost/fit.h \
	lib/cost/profile.c lib/cost/profile.h \
	lib/cost/profile_json.c

check_PROGRAMS += tests/cost/fit tests/cost/profile tests/cost/regression tests/cost/teams
tests_cost_regression_SOURCES = tests/cost/regression.c tests/cost/recording.c tests/cost/recording.h
EXTRA_DIST += tests/cost/recorded tests/cost/released.json

EXTRA_PROGRAMS += tests/cost/record
tests_cost_record_SOURCES = tests/cost/record.c tests/cost/recording.c tests/cost/recording.h
tests_cost_record_LDADD = lib/libinternal.la
CLEANFILES += tests/cost/record$(EXEEXT)

.PHONY: record-costs record-prices
record-costs: tests/cost/record$(EXEEXT)
	./tests/cost/record $(srcdir)/tests/cost/recorded $(THREADS)
record-prices: tests/cost/record$(EXEEXT)
	./tests/cost/record $(srcdir)/tests/cost/recorded --prices
