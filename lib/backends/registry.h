/* The one list of backends. The rest of the library reaches them only through it. */
#ifndef GO_BACKENDS_REGISTRY_H
#define GO_BACKENDS_REGISTRY_H

#include "plan/devices.h"

/* The first is the default, and NULL ends the list. */
extern const go_backend *const go_backends[];

#endif
