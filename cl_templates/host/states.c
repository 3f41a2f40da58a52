// The tensors that stay on the device from one run to the next, as in runtime/carried.py.

//: states
/* ---- States ---- */

/* A tensor of `shape`, at the start of memory that is in C order for the shape `room`. The two differ on one axis at most. */
typedef struct ckw_held {
    ckw_store store, spare;
    int64_t shape[CKW_MAX_RANK], room[CKW_MAX_RANK];
} ckw_held;

struct ${name}_state {
    ${name}_network *network;
    ${name}_state *next;
    /* It is unchecked from a run until the network's next `finish`, which may find it void. */
    int has_run, is_unchecked, is_void;
    ckw_held held[CKW_CARRIED + 1];
};

ckw_status ${name}_create_state(${name}_network *network, ${name}_state **state, ckw_error *error) {
    if (state) *state = NULL;
    if (!network || !state) return ckw_fail(error, CKW_BAD_ARGUMENT, "the network or the place for the state is NULL");
    if (!(*state = (${name}_state *)calloc(1, sizeof **state))) return ckw_no_memory(error);
    (*state)->network = network;
    (*state)->next = network->states;
    network->states = *state;
    return CKW_OK;
}

void ${name}_reset_state(${name}_state *state) {
    if (state) state->has_run = state->is_unchecked = state->is_void = 0;
}

void ${name}_release_state(${name}_state *state) {
    ${name}_state **link;
    int at;
    if (!state) return;
    for (link = &state->network->states; *link != state; link = &(*link)->next) continue;
    *link = state->next;
    for (at = 0; at < CKW_CARRIED; at++) {
        ckw_free(&state->held[at].store.memory);
        ckw_free(&state->held[at].spare.memory);
    }
    free(state);
}

static void ckw_take_spare(ckw_held *held) {
    const ckw_store old = held->store;
    held->store = held->spare;
    held->spare = old;
}

static int64_t ckw_bytes(const ckw_view *input, const int64_t *shape, int first_axis) {
    int64_t bytes = input->itemsize;
    for (; first_axis < input->rank; first_axis++) bytes *= shape[first_axis];
    return bytes;
}

/* The axis along which a tensor has spare room, or -1. */
static int ckw_roomy_axis(const ckw_view *input, const int64_t *room) {
    int axis = input->rank - 1;
    while (axis >= 0 && room[axis] == input->shape[axis]) axis--;
    return axis;
}

/* Copies the tensor that `input` describes to memory of the shape `room`. It comes from `source`, where it starts at
   the byte `start` and has the shape `held->room`. With no source, it is zeros. */
static ckw_status ckw_move(const ckw_device *device, ckw_chain *chain, ckw_held *held, const ckw_view *input,
    cl_mem source, size_t start, const int64_t *room, ckw_error *error) {
    const int from = ckw_roomy_axis(input, held->room), to = ckw_roomy_axis(input, room);
    const int axis = (int)ckw_most(ckw_most(from, to), 0);
    const int64_t bytes = ckw_bytes(input, input->shape, 0), row = ckw_bytes(input, input->shape, axis);
    if (from >= 0 && to >= 0 && from != to) {
        CKW_TRY(ckw_move(device, chain, held, input, source, start, input->shape, error));
        return ckw_move(device, chain, held, input, held->store.memory, 0, room, error);
    }
    CKW_TRY(ckw_reserve(device, &held->spare, ckw_bytes(input, room, 0), error));
    if (bytes && source) {
        const size_t origin[3] = {start, 0, 0}, corner[3] = {0, 0, 0}, region[3] = {(size_t)row, (size_t)(bytes / row), 1};
        CKW_TRY(CKW_ENQUEUE(chain, clEnqueueCopyBufferRect, source, held->spare.memory, origin, corner, region,
            (size_t)ckw_bytes(input, held->room, axis), 0, (size_t)ckw_bytes(input, room, axis), 0));
    } else if (bytes) {
        CKW_TRY(ckw_clear(chain, held->spare.memory, ckw_bytes(input, room, 0), error));
    }
    ckw_take_spare(held);
    memcpy(held->room, room, sizeof held->room);
    return CKW_OK;
}

/* Gives the plan each carried input in the room that it expects, and memory for each output that is not added to that.
   What the state holds stays the same, so a run that fails changes nothing. */
static ckw_status ckw_lend_state(${name}_state *state, const ckw_plan *plan, ckw_chain *chain, ckw_error *error) {
    ${name}_network *self = state->network;
    int at;
    for (at = 0; at < CKW_CARRIED; at++) {
        const ckw_view *input = &self->ports[ckw_carried[at]];
        ckw_held *held = &state->held[at];
        int64_t room[CKW_MAX_RANK] = {0}, next[CKW_MAX_RANK];
        ckw_read_numbers(self, CKW_ITEM(plan->rooms, at), room);
        if (!state->has_run) {
            memcpy(held->room, input->shape, sizeof held->room);
            CKW_TRY(ckw_move(&self->device, chain, held, input, input->memory, (size_t)(input->offset * input->itemsize), room, error));
        } else if (memcmp(room, held->room, sizeof room)) {
            CKW_TRY(ckw_move(&self->device, chain, held, input, held->store.memory, 0, room, error));
        }
        if (CKW_ITEM(plan->in_place, at)) {
            ckw_free(&held->spare.memory);
            held->spare.bytes = 0;
        } else {
            const int64_t size = ckw_read_numbers(self, CKW_ITEM(plan->shapes, CKW_PORTS + at), next);
            CKW_TRY(ckw_reserve(&self->device, &held->spare, size * input->itemsize, error));
        }
        self->buffers[ckw_carried[at]] = held->store.memory;
        self->offsets[ckw_carried[at]] = 0;
        self->buffers[CKW_PORTS + at] = held->spare.memory;
    }
    return CKW_OK;
}

/* Once the whole run is enqueued. */
static void ckw_advance_state(${name}_state *state, const ckw_plan *plan) {
    int at;
    for (at = 0; at < CKW_CARRIED; at++) {
        ckw_held *held = &state->held[at];
        ckw_read_numbers(state->network, CKW_ITEM(plan->shapes, CKW_PORTS + at), held->shape);
        if (CKW_ITEM(plan->in_place, at)) continue;
        ckw_take_spare(held);
        memcpy(held->room, held->shape, sizeof held->room);
    }
    state->has_run = state->is_unchecked = 1;
}
