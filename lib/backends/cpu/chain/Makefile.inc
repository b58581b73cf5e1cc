lib_libinternal_la_SOURCES += \
	lib/backends/cpu/chain/chain.c \
	lib/backends/cpu/chain/link.c lib/backends/cpu/chain/link.h

check_PROGRAMS += \
	tests/cpu/chain
