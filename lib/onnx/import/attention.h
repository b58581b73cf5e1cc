/* The steps that every kind of attention shares. Heads are [batch, heads, sequence, size]. */
#ifndef GO_ONNX_IMPORT_ATTENTION_H
#define GO_ONNX_IMPORT_ATTENTION_H

#include "onnx/import/numeric.h"

/* From [batch, sequence, heads * size], and back. */
go_id go_split_heads(go_import *im, go_id x, go_dim count);
go_id go_join_heads(go_import *im, go_id y);

/* Keys or values, such that they broadcast against this many heads of queries. */
go_id go_repeat_heads(go_import *im, go_id x, go_dim heads);

/* What to add to the scores: 0 where a key is allowed, and minus infinity elsewhere. */
go_id go_bias_of(go_import *im, go_id allowed, go_id scores);

go_id go_soft_cap(go_import *im, go_id scores); /* As the attribute 'softcap' says. */

/* The second product. With a half type for `stored`, it too is one of halves. */
go_id go_weigh_values(go_import *im, go_id weights, go_id values, go_dtype stored);

/* Compares int64 places, one of them that of each of `n_keys` keys, in a way that kernels fuse. */
go_id go_order_places(go_import *im, go_op op, go_id a, go_id b, go_dim n_keys);

#endif
