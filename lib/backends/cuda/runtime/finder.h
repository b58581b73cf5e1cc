/* Where NVIDIA's libraries are. No program is run to find out, and nothing here fails. */
#ifndef GO_BACKENDS_CUDA_FINDER_H
#define GO_BACKENDS_CUDA_FINDER_H

#include "base/text.h"

/* Opens STEM.so.MAJOR, for the greatest major from `newest` down to `oldest` that is in the first
 * of these to have any: the process; the dynamic linker's path; the toolkit that the build used;
 * pip's wheels, in the Python environments around. Or returns NULL, and says why. */
void *go_cuda_find(const char *stem, int newest, int oldest, go_short_text *why);

/* The path of the file `name` in the folder of a library that is open. False if there is none. */
bool go_cuda_beside(void *library, const char *name, char *file, size_t size_bytes);

#endif
