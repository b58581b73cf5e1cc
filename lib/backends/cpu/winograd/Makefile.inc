lib_libinternal_la_SOURCES += \
	lib/backends/cpu/winograd/axis.h \
	lib/backends/cpu/winograd/driver.h \
	lib/backends/cpu/winograd/driver_1d.h \
	lib/backends/cpu/winograd/fallback.c lib/backends/cpu/winograd/fallback.h \
	lib/backends/cpu/winograd/families.h \
	lib/backends/cpu/winograd/integer.c lib/backends/cpu/winograd/integer.h \
	lib/backends/cpu/winograd/offer.c \
	lib/backends/cpu/winograd/offer_1d.c \
	lib/backends/cpu/winograd/offer_integer.c \
	lib/backends/cpu/winograd/run.c \
	lib/backends/cpu/winograd/run_1d.c \
	lib/backends/cpu/winograd/stream.c \
	lib/backends/cpu/winograd/team.c \
	lib/backends/cpu/winograd/tiles.h \
	lib/backends/cpu/winograd/winograd.c lib/backends/cpu/winograd/winograd.h \
	lib/backends/cpu/winograd/winograd_1d.c lib/backends/cpu/winograd/winograd_1d.h

cpu_isa_sources += \
	lib/backends/cpu/winograd/guard.c lib/backends/cpu/winograd/guard.h \
	lib/backends/cpu/winograd/lines.h \
	lib/backends/cpu/winograd/points.c lib/backends/cpu/winograd/points.h \
	lib/backends/cpu/winograd/product.h \
	lib/backends/cpu/winograd/transform.c lib/backends/cpu/winograd/transform.h \
	lib/backends/cpu/winograd/transform_1d.c
