// Checks a caller's tensors against their memory and each other.

//: tensors
/* ---- Tensors ---- */

enum { CKW_READ = 1, CKW_WRITTEN = 2 };

typedef struct ckw_view {
    const char *name;
    int access, is_image, itemsize, rank;
    int64_t shape[CKW_MAX_RANK];
    /* ckw_place sets the rest. `low` is the lowest element's position, and `high` one past the highest's. */
    cl_mem memory;
    int64_t strides[CKW_MAX_RANK], offset, size, low, high;
    /* The buffer that the memory is part of, or NULL for the host's memory, and its first byte there. */
    cl_mem space;
    uint64_t start;
} ckw_view;

/* Sets the strides and bounds. A stride that does not matter gets its most convenient value. */
static ckw_status ckw_measure(ckw_view *view, const ckw_tensor *tensor, ckw_error *error) {
    const int64_t *shape = view->shape;
    int64_t *strides = view->strides, dense = 1;
    int axis, fits = (int64_t)tensor->offset >= 0 && (int64_t)tensor->offset <= CKW_SIZE_LIMIT;
    view->size = 1;
    for (axis = 0; axis < view->rank; axis++) {
        if (shape[axis] < 0)
            return ckw_fail(error, CKW_PRECONDITION_FAILED, "'%s' would have an extent of %lld on axis %d", view->name,
                (long long)shape[axis], axis);
        if (shape[axis] == 0) view->size = 0;
        fits &= shape[axis] <= CKW_SIZE_LIMIT;
    }
    view->low = view->offset = fits && view->size ? (int64_t)tensor->offset : 0;
    view->high = view->low + view->size;
    for (axis = view->rank - 1; axis >= 0 && fits; axis--) {
        const int matters = view->size && shape[axis] > 1;
        strides[axis] = !matters ? axis == view->rank - 1 : tensor->strides ? tensor->strides[axis] : dense;
        if (!matters) continue;
        fits = dense <= CKW_SIZE_LIMIT / shape[axis] && strides[axis] >= -CKW_SIZE_LIMIT
            && ckw_magnitude(strides[axis]) <= CKW_SIZE_LIMIT / (shape[axis] - 1);
        if (!fits) break;
        dense *= shape[axis];
        *(strides[axis] < 0 ? &view->low : &view->high) += (shape[axis] - 1) * strides[axis];
    }
    if (!fits || view->high > CKW_SIZE_LIMIT)
        return ckw_fail(error, CKW_TOO_LARGE, "'%s' passes the limit of %lld elements", view->name,
            (long long)CKW_SIZE_LIMIT);
    view->size *= dense;
    axis = view->rank - 2;
    if (axis >= 1 && shape[axis] == 1) strides[axis] = strides[axis - 1];
    else if (axis >= 1 && shape[axis - 1] == 1) strides[axis - 1] = shape[axis] * strides[axis];
    return CKW_OK;
}

static ckw_status ckw_check_image(const ckw_view *view, const ckw_tensor *tensor, ckw_error *error) {
    const int64_t lanes = view->shape[view->rank - 1], rows = view->size / lanes;
    cl_image_format format;
    size_t width, height;
    CKW_CL(clGetImageInfo(view->memory, CL_IMAGE_FORMAT, CKW_INTO(format)));
    CKW_CL(clGetImageInfo(view->memory, CL_IMAGE_WIDTH, CKW_INTO(width)));
    CKW_CL(clGetImageInfo(view->memory, CL_IMAGE_HEIGHT, CKW_INTO(height)));
    if (tensor->offset || tensor->strides || format.image_channel_order != CL_RGBA
        || format.image_channel_data_type != (cl_channel_type)(view->itemsize == 2 ? CL_HALF_FLOAT : CL_FLOAT)
        || (int64_t)width != (lanes + 3) / 4 || (int64_t)height != rows)
        return ckw_fail(error, CKW_BAD_ARGUMENT, "'%s' must be an RGBA image of %lldx%lld %s texels, with no offset or "
            "strides", view->name, (long long)(lanes + 3) / 4, (long long)rows, view->itemsize == 2 ? "half" : "float");
    return CKW_OK;
}

static ckw_status ckw_locate(ckw_view *view, ckw_error *error) {
    cl_mem parent;
    cl_mem_flags flags;
    size_t start;
    void *address;
    for (view->space = view->memory;; view->space = parent) {
        CKW_CL(clGetMemObjectInfo(view->space, CL_MEM_ASSOCIATED_MEMOBJECT, CKW_INTO(parent)));
        if (!parent) break;
        CKW_CL(clGetMemObjectInfo(view->space, CL_MEM_OFFSET, CKW_INTO(start)));
        view->start += start;
    }
    CKW_CL(clGetMemObjectInfo(view->space, CL_MEM_FLAGS, CKW_INTO(flags)));
    if (flags & CL_MEM_USE_HOST_PTR) {
        CKW_CL(clGetMemObjectInfo(view->space, CL_MEM_HOST_PTR, CKW_INTO(address)));
        view->space = NULL;
        view->start += (uintptr_t)address;
    }
    if (view->start % (uint64_t)view->itemsize)
        return ckw_fail(error, CKW_BAD_ARGUMENT, "the address of '%s' must be a multiple of %d", view->name,
            view->itemsize);
    return CKW_OK;
}

/* Completes a view that has its shape, and checks it against its memory. */
static ckw_status ckw_place(const ckw_device *device, ckw_view *view, const ckw_tensor *tensor, ckw_error *error) {
    cl_context context;
    cl_mem_object_type type;
    cl_mem_flags flags;
    size_t bytes;
    CKW_TRY(ckw_measure(view, tensor, error));
    view->memory = view->size ? tensor->memory : NULL;
    if (!view->size) return CKW_OK;
    if (!view->memory) return ckw_fail(error, CKW_BAD_ARGUMENT, "the memory of '%s' is NULL", view->name);
    CKW_CL(clGetMemObjectInfo(view->memory, CL_MEM_CONTEXT, CKW_INTO(context)));
    CKW_CL(clGetMemObjectInfo(view->memory, CL_MEM_TYPE, CKW_INTO(type)));
    CKW_CL(clGetMemObjectInfo(view->memory, CL_MEM_FLAGS, CKW_INTO(flags)));
    CKW_CL(clGetMemObjectInfo(view->memory, CL_MEM_SIZE, CKW_INTO(bytes)));
    if (context != device->context)
        return ckw_fail(error, CKW_BAD_ARGUMENT, "'%s' belongs to another context", view->name);
    if (type != (cl_mem_object_type)(view->is_image ? CL_MEM_OBJECT_IMAGE2D : CL_MEM_OBJECT_BUFFER))
        return ckw_fail(error, CKW_BAD_ARGUMENT, "'%s' must be a %s", view->name, view->is_image ? "2D image" : "buffer");
    if (view->access & CKW_WRITTEN && flags & CL_MEM_READ_ONLY)
        return ckw_fail(error, CKW_BAD_ARGUMENT, "'%s' is written, but its memory is read-only", view->name);
    if (view->access & CKW_READ && flags & CL_MEM_WRITE_ONLY)
        return ckw_fail(error, CKW_BAD_ARGUMENT, "'%s' is read, but its memory is write-only", view->name);
    if (view->is_image) {
        CKW_TRY(ckw_check_image(view, tensor, error));
        view->high = ckw_most(view->high, (int64_t)bytes / view->itemsize);
    } else if (view->low < 0 || (uint64_t)(view->high * view->itemsize) > bytes) {
        return ckw_fail(error, CKW_BUFFER_TOO_SMALL, "'%s' reaches from byte %lld to %lld of a buffer that has %llu",
            view->name, (long long)view->low * view->itemsize, (long long)view->high * view->itemsize,
            (unsigned long long)bytes);
    }
    return ckw_locate(view, error);
}

/* A driver may use host memory in place or copy it, so both addresses have to be aligned. */
static int ckw_starts_aligned(const ckw_view *view) {
    return view->start % CKW_ALIGNMENT == 0 && view->offset * view->itemsize % CKW_ALIGNMENT == 0;
}

/* Elements are surely apart if each stride steps over all that the smaller ones reach. */
static int ckw_may_overlap_itself(const ckw_view *view) {
    int axis, other;
    for (axis = 0; axis < view->rank; axis++) {
        const int64_t stride = ckw_magnitude(view->strides[axis]);
        int64_t reach = 0;
        for (other = 0; other < view->rank; other++)
            if (other != axis && ckw_magnitude(view->strides[other]) <= stride)
                reach += (view->shape[other] - 1) * ckw_magnitude(view->strides[other]);
        if (view->shape[axis] > 1 && stride <= reach) return 1;
    }
    return 0;
}

static ckw_status ckw_check_overlaps(const ckw_view *views, int count, ckw_error *error) {
    const ckw_view *a, *b;
    for (a = views; a < views + count; a++) {
        if (!a->size || !(a->access & CKW_WRITTEN)) continue;
        if (ckw_may_overlap_itself(a))
            return ckw_fail(error, CKW_OVERLAP, "'%s' is written, but its strides interleave its elements", a->name);
        for (b = views; b < views + count; b++)
            if (b != a && b->size && b->space == a->space
                && a->start + (uint64_t)(a->low * a->itemsize) < b->start + (uint64_t)(b->high * b->itemsize)
                && b->start + (uint64_t)(b->low * b->itemsize) < a->start + (uint64_t)(a->high * a->itemsize))
                return ckw_fail(error, CKW_OVERLAP, "'%s' is written, and overlaps '%s'", a->name, b->name);
    }
    return CKW_OK;
}
