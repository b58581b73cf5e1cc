/* DOT text through libcgraph. It is not safe in two threads, so it is used behind one lock, and
 * nothing that can fail happens while that is held. */
#include "config.h"

#include <cgraph.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/lock.h"
#include "report/drawing.h"

#define FONT "Helvetica,Arial,sans-serif"

static go_lock cgraph_lock = GO_LOCK_INITIALIZER;

static void set_defaults(Agraph_t *root, int kind, go_look look)
{
    for (; *look; look += 2)
        agattr(root, kind, (char *)look[0], (char *)look[1]);
}

/* Labels start with '<', which no other string holds: before Graphviz 13, libcgraph would take an
 * equal one for markup. */
static void set_label(void *object, const char *markup)
{
#ifdef HAVE_AGSAFESET_HTML
    agsafeset_html(object, "label", markup, "");
#else
    char *label = agstrdup_html(agroot(object), (char *)markup);
    agsafeset(object, "label", label, "");
    agstrfree(agroot(object), label);
#endif
}

static void decorate(void *object, const go_mark *mark)
{
    if (mark->label)
        set_label(object, mark->label);
    if (mark->tooltip)
        agsafeset(object, "tooltip", (char *)mark->tooltip, "");
    for (go_look look = mark->look; look && *look; look += 2)
        agsafeset(object, (char *)look[0], (char *)look[1], "");
}

static void *make_object(void **objects, const go_mark *mark, int number)
{
    char id[24];
    snprintf(id, sizeof id, "%s%d", mark->kind == GO_CLUSTER ? "cluster" : "n", number);
    if (mark->kind == GO_CLUSTER)
        return agsubg(objects[mark->within], id, 1);
    if (mark->kind == GO_BOX)
        return agnode(objects[mark->within], id, 1);
    return agedge(objects[0], objects[mark->from], objects[mark->to], NULL, 1);
}

static bool write_drawing(const go_drawing *drawing, void **objects, FILE *stream)
{
    Agraph_t *root = agopen("graphopt", Agdirected, NULL);
    if (!root)
        return false;
    set_defaults(root, AGRAPH, GO_LOOK("fontname", FONT));
    set_defaults(root, AGNODE, GO_LOOK("fontname", FONT, "shape", "plain", "color", GO_RULE_INK));
    set_defaults(root, AGEDGE,
                 GO_LOOK("fontname", FONT, "color", "#7b8794", "arrowsize", "0.6", "tooltip", " "));
    objects[0] = root;
    bool made = true;
    for (int i = 0; made && i < drawing->marks.count; i++) {
        if (i > 0)
            made = (objects[i] = make_object(objects, &drawing->marks.at[i], i)) != NULL;
        if (made)
            decorate(objects[i], &drawing->marks.at[i]);
    }
    made = made && agwrite(root, stream) == 0;
    agclose(root);
    return made;
}

const char *go_drawing_dot(go_arena *arena, const go_drawing *drawing)
{
    void **objects = GO_NEW(arena, void *, drawing->marks.count);
    char *bytes = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&bytes, &size);
    bool written = stream != NULL;
    if (stream) {
        go_lock_take(&cgraph_lock);
        written = write_drawing(drawing, objects, stream);
        go_lock_release(&cgraph_lock);
        written = fclose(stream) == 0 && written && bytes;
    }
    go_arena_defer(arena, free, bytes);
    if (!written)
        go_fail(GRAPHOPT_ERR_NOMEM, "not enough memory for a diagram");
    return bytes;
}
