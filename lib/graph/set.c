#include "graph/graph.h"

go_set go_set_of(go_arena *arena, int member)
{
    return (go_set){ GO_COPY(arena, &member, 1), 1 };
}

bool go_set_has(go_set set, int member)
{
    int low = 0, high = set.count;
    while (low < high) {
        const int middle = low + (high - low) / 2;
        if (set.at[middle] < member)
            low = middle + 1;
        else
            high = middle;
    }
    return low < set.count && set.at[low] == member;
}

static bool includes(go_set set, go_set part)
{
    if (part.count > set.count)
        return false;
    for (int i = 0; set.at != part.at && i < part.count; i++)
        if (!go_set_has(set, part.at[i]))
            return false;
    return true;
}

go_set go_set_union(go_arena *arena, go_set a, go_set b)
{
    if (includes(a, b))
        return a;
    if (includes(b, a))
        return b;
    int *both = GO_NEW(arena, int, a.count + b.count), count = 0;
    for (int i = 0, j = 0; i < a.count || j < b.count; count++) {
        both[count] = j == b.count || (i < a.count && a.at[i] < b.at[j]) ? a.at[i] : b.at[j];
        i += i < a.count && a.at[i] == both[count];
        j += j < b.count && b.at[j] == both[count];
    }
    return (go_set){ both, count };
}

go_set go_set_union_all(go_arena *arena, const go_set *sets, int count)
{
    if (count < 2)
        return count ? sets[0] : (go_set){ 0 };
    const go_set first = go_set_union_all(arena, sets, count / 2);
    return go_set_union(arena, first, go_set_union_all(arena, sets + count / 2, count - count / 2));
}
