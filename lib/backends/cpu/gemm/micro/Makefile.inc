lib_libinternal_la_SOURCES += \
	lib/backends/cpu/gemm/micro/table.c lib/backends/cpu/gemm/micro/table.h

cpu_isa_sources += \
	lib/backends/cpu/gemm/micro/ahead.h \
	lib/backends/cpu/gemm/micro/blocks.c lib/backends/cpu/gemm/micro/blocks.h \
	lib/backends/cpu/gemm/micro/blocks_dot.h \
	lib/backends/cpu/gemm/micro/blocks_pack.c \
	lib/backends/cpu/gemm/micro/bytes.c lib/backends/cpu/gemm/micro/bytes.h \
	lib/backends/cpu/gemm/micro/bytes_pack.c \
	lib/backends/cpu/gemm/micro/decoded.c \
	lib/backends/cpu/gemm/micro/dot.h \
	lib/backends/cpu/gemm/micro/guard.h \
	lib/backends/cpu/gemm/micro/guard_vec.h \
	lib/backends/cpu/gemm/micro/lanewise.c \
	lib/backends/cpu/gemm/micro/matrix.c \
	lib/backends/cpu/gemm/micro/micro.h \
	lib/backends/cpu/gemm/micro/nest.h \
	lib/backends/cpu/gemm/micro/pack.c lib/backends/cpu/gemm/micro/pack.h \
	lib/backends/cpu/gemm/micro/paired.c lib/backends/cpu/gemm/micro/paired.h \
	lib/backends/cpu/gemm/micro/paired_avx2.h \
	lib/backends/cpu/gemm/micro/paired_decoded.c \
	lib/backends/cpu/gemm/micro/paired_pack.c \
	lib/backends/cpu/gemm/micro/plain.c lib/backends/cpu/gemm/micro/plain.h \
	lib/backends/cpu/gemm/micro/plain_avx2.h \
	lib/backends/cpu/gemm/micro/scaling.h \
	lib/backends/cpu/gemm/micro/shorts.c lib/backends/cpu/gemm/micro/shorts.h \
	lib/backends/cpu/gemm/micro/shorts_pack.c \
	lib/backends/cpu/gemm/micro/strassen.c lib/backends/cpu/gemm/micro/strassen.h \
	lib/backends/cpu/gemm/micro/strassen_pack.c \
	lib/backends/cpu/gemm/micro/strips.h \
	lib/backends/cpu/gemm/micro/strips_pack.c \
	lib/backends/cpu/gemm/micro/survey.c \
	lib/backends/cpu/gemm/micro/tile.h
