lib_libinternal_la_SOURCES += \
	lib/backends/cpu/contract/chain.c \
	lib/backends/cpu/contract/contraction.c lib/backends/cpu/contract/contraction.h \
	lib/backends/cpu/contract/count.c \
	lib/backends/cpu/contract/direct.c \
	lib/backends/cpu/contract/fallback.c lib/backends/cpu/contract/fallback.h \
	lib/backends/cpu/contract/families.h \
	lib/backends/cpu/contract/finish.c lib/backends/cpu/contract/finish.h \
	lib/backends/cpu/contract/gather.c \
	lib/backends/cpu/contract/line.c lib/backends/cpu/contract/line.h \
	lib/backends/cpu/contract/line_offer.c \
	lib/backends/cpu/contract/link.c lib/backends/cpu/contract/link.h \
	lib/backends/cpu/contract/nest.h \
	lib/backends/cpu/contract/product.c lib/backends/cpu/contract/product.h \
	lib/backends/cpu/contract/transposed.c \
	lib/backends/cpu/contract/winograd.c lib/backends/cpu/contract/winograd.h \
	lib/backends/cpu/contract/winograd_offer.c \
	lib/backends/cpu/weights.c lib/backends/cpu/weights.h

cpu_isa_sources += \
	lib/backends/cpu/contract/guard.c lib/backends/cpu/contract/guard.h \
	lib/backends/cpu/contract/guard_vec.h \
	lib/backends/cpu/contract/line_transform.c \
	lib/backends/cpu/contract/lanewise.c \
	lib/backends/cpu/contract/micro.c lib/backends/cpu/contract/micro.h \
	lib/backends/cpu/contract/pack.c \
	lib/backends/cpu/contract/paired.c lib/backends/cpu/contract/paired.h \
	lib/backends/cpu/contract/paired_avx2.h \
	lib/backends/cpu/contract/paired_layout.h \
	lib/backends/cpu/contract/paired_pack.c \
	lib/backends/cpu/contract/survey.c \
	lib/backends/cpu/contract/tile.h \
	lib/backends/cpu/contract/transform.c lib/backends/cpu/contract/transform.h

check_PROGRAMS += \
	tests/cpu/accuracy \
	tests/cpu/chain \
	tests/cpu/conv \
	tests/cpu/matmul
