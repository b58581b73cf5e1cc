/* Windows on bytes whose channels are neighbours: convolutions that are depthwise or have small
 * groups, with exact sums; and maxima. */
#ifndef GO_CPU_WINDOW_BYTES_H
#define GO_CPU_WINDOW_BYTES_H

#include "backends/cpu/window/window.h"

typedef struct go_byte_window go_byte_window;

/* The same on every processor, so that a plan runs on any. */
bool go_byte_window_fits(const go_stage *stage);

/* It works in the worker's `scratch`. */
const go_byte_window *go_byte_window_new(go_cpu_setup *setup, const go_stage *stage);

/* The band has no `in` and no `out`. */
void go_byte_window_run(const go_byte_window *window, const go_cpu_band *band,
                        const go_cpu_worker *worker);

void go_count_byte_window(go_cpu_work *work, const go_cpu_machine *machine, const go_stage *stage,
                          int64_t band_rows);

#endif
