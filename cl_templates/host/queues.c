// Enqueues commands one after another, on any queue.

//: queues
/* ---- Queues ---- */

/* The last command that used memory of our own. The next run that uses it has to follow. */
typedef struct ckw_history {
    cl_command_queue queue;
    cl_event event;
} ckw_history;

static void ckw_forget(ckw_history *history) {
    if (history->event) clReleaseEvent(history->event);
    if (history->queue) clReleaseCommandQueue(history->queue);
    history->event = NULL;
    history->queue = NULL;
}

/* Commands that run one after another, on a queue that is in order or not. */
typedef struct ckw_chain {
    cl_command_queue queue;
    ckw_history *history;
    int in_order;
    cl_uint count;
    const cl_event *after;
    cl_event *joined, last, next;
} ckw_chain;

#define CKW_ENQUEUE(chain, function, ...) \
    ckw_advance(chain, function((chain)->queue, __VA_ARGS__, (chain)->count, (chain)->after, &(chain)->next), #function, error)

static ckw_status ckw_advance(ckw_chain *chain, cl_int code, const char *call, ckw_error *error) {
    CKW_TRY(ckw_opencl(code, call, error));
    if (chain->last) clReleaseEvent(chain->last);
    chain->last = chain->next;
    chain->count = !chain->in_order;
    chain->after = chain->in_order ? NULL : &chain->last;
    return CKW_OK;
}

/* `history` may be NULL. If this succeeds, ckw_end must follow. */
static ckw_status ckw_begin(ckw_chain *chain, const ckw_device *device, ckw_history *history, cl_command_queue queue,
    cl_uint wait_count, const cl_event *wait_list, ckw_error *error) {
    cl_context context;
    cl_device_id id;
    cl_command_queue_properties properties;
    cl_int progress;
    memset(chain, 0, sizeof *chain);
    if (!queue || (wait_count && !wait_list))
        return ckw_fail(error, CKW_BAD_ARGUMENT, "the queue or the wait list is NULL");
    CKW_CL(clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, CKW_INTO(context)));
    CKW_CL(clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE, CKW_INTO(id)));
    CKW_CL(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, CKW_INTO(properties)));
    if (context != device->context || id != device->id)
        return ckw_fail(error, CKW_BAD_ARGUMENT, "the queue belongs to another context or device");
    chain->queue = queue;
    chain->history = history;
    chain->in_order = !(properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    chain->count = wait_count;
    chain->after = wait_count ? wait_list : NULL;
    if (!history || !history->event || (chain->in_order && history->queue == queue)) return CKW_OK;
    CKW_CL(clGetEventInfo(history->event, CL_EVENT_COMMAND_EXECUTION_STATUS, CKW_INTO(progress)));
    if (progress <= CL_COMPLETE) return CKW_OK;
    CKW_CL(clFlush(history->queue));
    if (!(chain->joined = (cl_event *)calloc((size_t)wait_count + 1, sizeof(cl_event)))) return ckw_no_memory(error);
    if (wait_count) memcpy(chain->joined, wait_list, wait_count * sizeof(cl_event));
    chain->joined[chain->count++] = history->event;
    chain->after = chain->joined;
    return CKW_OK;
}

/* `status` is that of the commands. */
static ckw_status ckw_end(ckw_chain *chain, ckw_status status, cl_event *event, ckw_error *error) {
    if (status == CKW_OK && !chain->last) {
        const cl_int code = clEnqueueMarkerWithWaitList(chain->queue, chain->count, chain->after, &chain->next);
        status = ckw_advance(chain, code, "clEnqueueMarkerWithWaitList", error);
    }
    free(chain->joined);
    if (chain->last && chain->history) {
        clRetainEvent(chain->last);
        clRetainCommandQueue(chain->queue);
        ckw_forget(chain->history);
        chain->history->event = chain->last;
        chain->history->queue = chain->queue;
    }
    if (status == CKW_OK && event) *event = chain->last;
    else if (chain->last) clReleaseEvent(chain->last);
    return status;
}

static ckw_status ckw_launch(ckw_chain *chain, cl_kernel kernel, const ckw_geometry *geometry, ckw_error *error) {
    return CKW_ENQUEUE(chain, clEnqueueNDRangeKernel, kernel, geometry->axes, NULL, geometry->items, geometry->group);
}

/* Fills a tensor that is not empty and leaves its gaps alone, with one command for each run of neighbours. */
static ckw_status ckw_fill(ckw_chain *chain, const ckw_view *view, uint64_t bits, ckw_error *error) {
    const size_t itemsize = (size_t)view->itemsize;
    const ckw_number pattern = ckw_pack(bits, itemsize);
    int64_t counts[CKW_MAX_RANK], length = 1, run;
    int axis, turn;
    memcpy(counts, view->shape, sizeof counts);
    for (turn = 0; turn < view->rank; turn++)
        for (axis = 0; axis < view->rank; axis++)
            if (ckw_magnitude(view->strides[axis]) == length) {
                length *= counts[axis];
                counts[axis] = 1;
            }
    for (run = 0; run < view->size / length; run++) {
        int64_t first = view->low, rest = run;
        for (axis = 0; axis < view->rank; rest /= counts[axis++])
            first += rest % counts[axis] * ckw_magnitude(view->strides[axis]);
        CKW_TRY(CKW_ENQUEUE(chain, clEnqueueFillBuffer, view->memory, &pattern, itemsize, (size_t)first * itemsize,
            (size_t)length * itemsize));
    }
    return CKW_OK;
}
