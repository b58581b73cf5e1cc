lib_libinternal_la_SOURCES += \
	lib/backends/cpu/winograd/fallback.c lib/backends/cpu/winograd/fallback.h \
	lib/backends/cpu/winograd/line.c lib/backends/cpu/winograd/line.h \
	lib/backends/cpu/winograd/line_offer.c \
	lib/backends/cpu/winograd/winograd.c lib/backends/cpu/winograd/winograd.h \
	lib/backends/cpu/winograd/winograd_offer.c

cpu_isa_sources += \
	lib/backends/cpu/winograd/guard.c \
	lib/backends/cpu/winograd/line_transform.c \
	lib/backends/cpu/winograd/transform.c lib/backends/cpu/winograd/transform.h
