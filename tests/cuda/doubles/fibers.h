/* What fibers.c offers to instructions.c, and asks of it. */
#ifndef GO_TESTS_DOUBLE_FIBERS_H
#define GO_TESTS_DOUBLE_FIBERS_H

#include "cuda/doubles/driver.h"

#define WARP 32
#define UNWATCHED __attribute__((no_sanitize("address", "undefined")))

extern unsigned char go_double_shared[LARGEST_SHARED_BYTES];

/* Of the thread that is running, in its block. */
unsigned running_thread(void);

/* Waits until a whole warp has come with the same `work`, which is then called once. It is given
 * what each lane brought, and returns false to end the launch. */
typedef bool collective(unsigned warp, void *const brought[WARP]);
void meet(collective *work, void *brought);

/* Ends the launch from inside a thread, which has broken a rule. */
__attribute__((noreturn)) void abandon(void);

/* instructions.c. The last two return false if a rule was broken. */
void start_block(unsigned count, unsigned shared_bytes);
bool groups_agree(void); /* When every thread is at a barrier, or has exited. */
bool nothing_is_in_flight(void);

#endif
