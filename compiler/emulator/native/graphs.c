/* Graphs of kernel nodes. A launch runs the newest node that is ready, so that a dependency which
 * was left out changes the order. */
#include <stdlib.h>
#include <string.h>

#include "driver.h"

typedef struct {
  Handle graph;
  size_t index, dependency_count, dependencies[];
} Node;

typedef struct {
  Handle node;
  KernelCall *call;
} Step;

/* A graph has its steps as they were added. An executable one has copies, in the order they run. */
typedef struct {
  Step *steps;
  size_t count;
} Graph;

Status create_graph(Handle *handle, unsigned flags) {
  if (flags) return refuse(INVALID_VALUE, "a graph's flags must be 0");
  new_object(GRAPH, sizeof(Graph), handle);
  return SUCCESS;
}

Status destroy_graph(Kind kind, Handle handle) {
  Graph *graph = find_object(kind, handle);
  if (!graph) return INVALID_HANDLE;
  for (size_t index = 0; index < graph->count; index++) {
    free(graph->steps[index].call);
    if (kind == GRAPH) delete_object(graph->steps[index].node);
  }
  free(graph->steps);
  delete_object(handle);
  return SUCCESS;
}

Status add_kernel_node(Handle *added, Handle handle, const Handle *dependencies, size_t count,
                       const LaunchRequest *request) {
  Graph *graph = find_object(GRAPH, handle);
  if (!graph) return INVALID_HANDLE;
  for (size_t index = 0; index < count; index++) {
    const Node *dependency = find_object(NODE, dependencies[index]);
    if (!dependency || dependency->graph != handle)
      return refuse(INVALID_VALUE, "a node depends on one that is not in its graph");
  }
  Step step;
  Status status = prepare_call(&step.call, request);
  if (status) return status;
  Node *node = new_object(NODE, sizeof *node + count * sizeof(size_t), &step.node);
  *node = (Node){handle, graph->count, count};
  for (size_t index = 0; index < count; index++)
    node->dependencies[index] = ((Node *)find_object(NODE, dependencies[index]))->index;
  graph->steps = resize(graph->steps, (graph->count + 1) * sizeof step);
  graph->steps[graph->count++] = step;
  *added = step.node;
  return SUCCESS;
}

static bool is_ready(const Step *step, const bool *placed) {
  const Node *node = find_object(NODE, step->node);
  for (size_t index = 0; index < node->dependency_count; index++)
    if (!placed[node->dependencies[index]]) return false;
  return !placed[node->index];
}

Status instantiate_graph(Handle *handle, Handle source, unsigned long long flags) {
  const Graph *graph = find_object(GRAPH, source);
  if (!graph) return INVALID_HANDLE;
  if (flags) return refuse(NOT_SUPPORTED, "no flags for an executable graph are modelled");
  Graph *exec = new_object(EXEC, sizeof *exec, handle);
  exec->steps = resize(NULL, graph->count * sizeof(Step));
  bool *placed = memset(resize(NULL, graph->count), 0, graph->count);
  while (exec->count < graph->count) {
    size_t index = graph->count - 1;
    while (!is_ready(&graph->steps[index], placed)) index--;
    placed[index] = true;
    const Step *step = &graph->steps[index];
    exec->steps[exec->count++] = (Step){step->node, copy_call(step->call)};
  }
  free(placed);
  return SUCCESS;
}

Status update_kernel_node(Handle handle, Handle node, const LaunchRequest *request) {
  Graph *exec = find_object(EXEC, handle);
  /* The node must still be in the graph that this one was made from. */
  if (!exec || !find_object(NODE, node)) return INVALID_HANDLE;
  for (Step *step = exec->steps; step < exec->steps + exec->count; step++) {
    if (step->node != node) continue;
    KernelCall *call;
    Status status = prepare_call(&call, request);
    if (status) return status;
    free(step->call);
    step->call = call;
    return SUCCESS;
  }
  return refuse(INVALID_VALUE, "the node is not part of this executable graph");
}

Status launch_graph(Handle handle, Handle stream) {
  const Graph *exec = find_object(EXEC, handle);
  if (!exec) return INVALID_HANDLE;
  for (const Step *step = exec->steps; step < exec->steps + exec->count; step++) {
    if (!find_object(FUNCTION, step->call->function)) return INVALID_HANDLE;
    Status status = enqueue_call(stream, copy_call(step->call));
    if (status) return status;
  }
  return SUCCESS;
}
