/* What differs between two plans, and what that costs. */
#ifndef GO_REPORT_DIFF_H
#define GO_REPORT_DIFF_H

#include "report/json.h"

/* Each file holds a go_report_json(). Fails with GRAPHOPT_ERR_INVALID on any other. */
go_account go_diff_files(go_arena *arena, const char *before, const char *after);

#endif
