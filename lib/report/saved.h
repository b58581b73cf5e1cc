/* A plan file, with the names that make its plan readable. */
#ifndef GO_REPORT_SAVED_H
#define GO_REPORT_SAVED_H

#include "plan/file.h"
#include "report/report.h"
#include "session/target.h"

void go_report_save_plan(const go_report *report, const char *path);

/* The report's plan is ready for its target. Where the options name no device and no profile, the
 * device is the one that the plan was made for. */
go_report *go_report_load_plan(go_arena *arena, const char *path, const go_target_options *options);

#endif
