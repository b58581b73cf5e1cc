/* What importers know of a session's state. One that grows is stored with its axis of length first,
 * so that what it holds is the start of what it will hold, and never has to move. */
#ifndef GO_ONNX_IMPORT_STATE_H
#define GO_ONNX_IMPORT_STATE_H

#include "onnx/import/import.h"

/* part.c. Whether the value is state, as the last run left it. */
bool go_is_state(const go_import *im, go_id value);

/* go_concat(). Where the first operand is state and the axis is its length, the result is stored
 * as that is. */
go_id go_append(go_import *im, const go_id *in, int n_in, int axis);

/* What `value` is with `axis` moved to the front, without a view that only undoes another. */
go_id go_axis_first(go_import *im, go_id value, int axis);

#endif
