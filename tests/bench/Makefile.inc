EXTRA_PROGRAMS += tests/bench/kernels
tests_bench_kernels_SOURCES = \
	tests/bench/cases.c tests/bench/cases.h \
	tests/bench/kernels.c
tests_bench_kernels_LDADD = lib/libinternal.la
CLEANFILES += tests/bench/kernels$(EXEEXT)

.PHONY: bench
bench: tests/bench/kernels$(EXEEXT)
	./tests/bench/kernels $(BENCH)

EXTRA_DIST += tests/bench/backends.py tests/bench/compare.py
