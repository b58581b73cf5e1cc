/* DOT text, from whichever Graphviz is linked. */
#include "report/drawing.h"
#include "support/test.h"

GO_TEST(labels_are_markup_and_tooltips_are_text)
{
    go_drawing *drawing = go_drawing_new(arena, "<b>title</b>");
    const int cluster = go_draw(drawing, (go_mark){ GO_CLUSTER, .label = "<b>group</b>" });
    const go_mark box = { GO_BOX, cluster, .label = "<i>box</i>", .tooltip = "a tip" };
    const int from = go_draw(drawing, box), to = go_draw(drawing, box);
    go_draw(drawing, (go_mark){ GO_ARROW, .from = from, .to = to, .label = "<u>edge</u>" });
    const char *dot = go_drawing_dot(arena, drawing);
    static const char *const wanted[] = { "label=<<b>group</b>>", "label=<<i>box</i>>",
                                          "label=<<u>edge</u>>", "tooltip=\"a tip\"", "n2 -> n3" };
    for (int k = 0; k < GO_COUNT(wanted); k++)
        ck_assert_msg(strstr(dot, wanted[k]), "no '%s' in: %s", wanted[k], dot);
    ck_assert_msg(!strstr(dot, "label=\"<"), "markup became text in: %s", dot);
}
