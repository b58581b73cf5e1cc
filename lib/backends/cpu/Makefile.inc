lib_libinternal_la_SOURCES += \
	lib/backends/cpu/backend.c lib/backends/cpu/cpu.h \
	lib/backends/cpu/body.c lib/backends/cpu/body.h \
	lib/backends/cpu/copy.c \
	lib/backends/cpu/executor.c \
	lib/backends/cpu/family.h \
	lib/backends/cpu/float_mode.h \
	lib/backends/cpu/general.c \
	lib/backends/cpu/head.c \
	lib/backends/cpu/indexed.c \
	lib/backends/cpu/isa.c lib/backends/cpu/isa.h \
	lib/backends/cpu/lookup.c lib/backends/cpu/lookup.h \
	lib/backends/cpu/lower.c lib/backends/cpu/lower.h \
	lib/backends/cpu/machine.c lib/backends/cpu/machine.h \
	lib/backends/cpu/map.c \
	lib/backends/cpu/price.c \
	lib/backends/cpu/program.c lib/backends/cpu/program.h \
	lib/backends/cpu/schedule.c lib/backends/cpu/schedule.h \
	lib/backends/cpu/system.c \
	lib/backends/cpu/terms.h \
	lib/backends/cpu/threads.c lib/backends/cpu/threads.h \
	lib/backends/cpu/window.c lib/backends/cpu/window.h \
	lib/backends/cpu/window_family.c

# These are compiled once for each instruction set.
cpu_isa_sources = \
	lib/backends/cpu/steps.c lib/backends/cpu/steps.h \
	lib/backends/cpu/strided.c lib/backends/cpu/strided.h \
	lib/backends/cpu/taps.c lib/backends/cpu/taps.h \
	lib/backends/cpu/vec.h \
	lib/backends/cpu/vec_avx2.h \
	lib/backends/cpu/vec_avx512.h \
	lib/backends/cpu/vec_c.h \
	lib/backends/cpu/vec_math.h \
	lib/backends/cpu/vec_neon.h

lib_libinternal_la_SOURCES += $(cpu_isa_sources)
cpu_isa_libraries =

include lib/backends/cpu/contract/Makefile.inc

if X86_64
cpu_isa_libraries += lib/libavx2.la lib/libavx512.la
lib_libavx2_la_SOURCES = $(cpu_isa_sources)
lib_libavx2_la_CFLAGS = $(AM_CFLAGS) -DGO_FOR_AVX2 -mavx2 -mfma
lib_libavx512_la_SOURCES = $(cpu_isa_sources)
lib_libavx512_la_CFLAGS = $(AM_CFLAGS) -DGO_FOR_AVX512 -mfma -mavx512f -mavx512dq -mavx512bw \
	-mavx512vl
endif

if AARCH64
cpu_isa_libraries += lib/libneon.la
lib_libneon_la_SOURCES = $(cpu_isa_sources)
lib_libneon_la_CFLAGS = $(AM_CFLAGS) -DGO_FOR_NEON
endif

noinst_LTLIBRARIES += $(cpu_isa_libraries)
lib_libinternal_la_LIBADD += $(cpu_isa_libraries)

check_PROGRAMS += \
	tests/cpu/copies \
	tests/cpu/functions \
	tests/cpu/programs \
	tests/cpu/threads \
	tests/cpu/windows

# A file of packed weights serves only the sources that wrote it.
lib_libinternal_la_SOURCES += lib/backends/cpu/packed_file.c lib/backends/cpu/packed_file.h
BUILT_SOURCES += lib/backends/cpu/sources.inc
CLEANFILES += lib/backends/cpu/sources.inc
lib/backends/cpu/packed_file.lo: lib/backends/cpu/sources.inc
lib/backends/cpu/sources.inc: $(sort $(filter lib/backends/cpu/%,$(lib_libinternal_la_SOURCES)))
	$(AM_V_GEN)$(MKDIR_P) $(@D) && cat $^ | cksum | $(SED) 's/.*/"&"/' >$@
