lib_libinternal_la_SOURCES += \
	lib/backends/cpu/backend.c \
	lib/backends/cpu/by_group.c \
	lib/backends/cpu/coordinates.c \
	lib/backends/cpu/copy.c \
	lib/backends/cpu/cpu.h \
	lib/backends/cpu/devices.c \
	lib/backends/cpu/general.c \
	lib/backends/cpu/indexed.c \
	lib/backends/cpu/integers.c \
	lib/backends/cpu/joint.c \
	lib/backends/cpu/lookup.c lib/backends/cpu/lookup.h \
	lib/backends/cpu/target.c \
	lib/backends/cpu/top_k.c

check_PROGRAMS += tests/cpu/copies tests/cpu/indices tests/cpu/threads

# These are compiled once for each instruction set.
cpu_isa_sources =
cpu_isa_libraries =
lib_libinternal_la_SOURCES += $(cpu_isa_sources)

# A room includes only those before it. The files of this folder come after all but the last.
include lib/backends/cpu/simd/Makefile.inc
include lib/backends/cpu/cost/Makefile.inc
include lib/backends/cpu/runtime/Makefile.inc
include lib/backends/cpu/program/Makefile.inc
include lib/backends/cpu/gemm/micro/Makefile.inc
include lib/backends/cpu/gemm/Makefile.inc
include lib/backends/cpu/window/Makefile.inc
include lib/backends/cpu/winograd/Makefile.inc
include lib/backends/cpu/outer/Makefile.inc
include lib/backends/cpu/chain/Makefile.inc
include lib/backends/cpu/recurrent/Makefile.inc
include lib/backends/cpu/attention/Makefile.inc
include lib/backends/cpu/calibrate/Makefile.inc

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

# A file of packed weights serves only the sources that wrote it.
BUILT_SOURCES += lib/backends/cpu/sources.inc
CLEANFILES += lib/backends/cpu/sources.inc
lib/backends/cpu/runtime/packed_file.lo: lib/backends/cpu/sources.inc
lib/backends/cpu/sources.inc: $(sort $(filter lib/backends/cpu/%,$(lib_libinternal_la_SOURCES)))
	$(AM_V_GEN)$(MKDIR_P) $(@D) && cat $^ | cksum | $(SED) 's/.*/"&"/' >$@
