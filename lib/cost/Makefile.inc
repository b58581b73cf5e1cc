lib_libinternal_la_SOURCES += \
	lib/cost/fit.c lib/cost/fit.h \
	lib/cost/profile.c lib/cost/profile.h \
	lib/cost/profile_json.c
