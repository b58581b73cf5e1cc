lib_libinternal_la_SOURCES += \
	lib/cost/profile.c lib/cost/profile.h \
	lib/cost/profile_json.c
