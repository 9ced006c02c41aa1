/* The Python module: picks a kernel, keeps the teacher between calls and starts the threads. The cpu.py files
   are its only callers, and have checked every shape. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include "common.h"
#include "../crf/csrc/likelihood.h"
#include "../encoder/csrc/row_draw.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif
#if defined(__linux__)
#include <sys/mman.h>
#include <sys/syscall.h>
#endif

enum { LARGEST_KEPT_TEACHER = 256 << 20 };
enum { PRODUCTS_PER_THREAD = 1 << 17 }; /* below this, waking a thread costs more than it saves */

static const struct kernel *kernels[5]; /* those that this processor runs, best first */
static int kernel_count;
static _Atomic(struct teacher *) kept_teacher; /* a call takes it out, so concurrent calls never share one */
static bool forked;                            /* OpenMP's threads do not survive a fork */

static void note_fork(void) { forked = true; }

#if BUILDS_TILES && !defined(TABS_EMULATE_AVX512)
/* A process must ask for them, since they enlarge each thread's saved state. */
static bool gets_tiles(void) {
    enum { BF16_AND_TILE = 1 << 22 | 1 << 24, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    unsigned eax, ebx, ecx, edx;
    if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) || (edx & BF16_AND_TILE) != BF16_AND_TILE) return false;
    return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#endif

static void find_kernels(void) {
    kernel_count = 0;
#if defined(TABS_EMULATE_AVX512)
    kernels[kernel_count++] = &kernel_amx;
    kernels[kernel_count++] = &kernel_avx512_bf16;
    kernels[kernel_count++] = &kernel_avx512;
#elif defined(__x86_64__)
    unsigned eax = 0, ebx, ecx = 0, edx;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512vl")) {
        if (__get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && eax & bit_AVX512BF16) {
#if BUILDS_TILES
            if (gets_tiles()) kernels[kernel_count++] = &kernel_amx;
#endif
            kernels[kernel_count++] = &kernel_avx512_bf16;
        }
        kernels[kernel_count++] = &kernel_avx512;
    }
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) &&
        ecx & bit_F16C)
        kernels[kernel_count++] = &kernel_avx2;
#endif
    kernels[kernel_count++] = &kernel_portable;
}

static bool run_vote(const struct kernel *kernel, const struct problem *p, int threads) {
    struct teacher *teacher = kernel->prepare(kernel, p, atomic_exchange(&kept_teacher, NULL));
    if (!teacher) return false;
    /* All of torch's threads or one: a team of another size would make OpenMP rebuild its pool. */
    if (forked || p->sentences < 2 || p->tokens * p->hidden * p->classes < PRODUCTS_PER_THREAD) threads = 1;
    struct schedule schedule = {.lock = PTHREAD_MUTEX_INITIALIZER, .threads = threads};
    atomic_bool succeeded = true;
    if (threads == 1) {
        succeeded = kernel->work(p, teacher, &schedule);
    } else {
#pragma omp parallel num_threads(threads)
        if (!kernel->work(p, teacher, &schedule)) succeeded = false;
    }
    free(teacher->bytes <= LARGEST_KEPT_TEACHER ? atomic_exchange(&kept_teacher, teacher) : teacher);
    return succeeded;
}

static PyObject *run_tasks(tasks_work *work, const void *call, int threads) {
    atomic_llong next_task = 0;
    atomic_bool succeeded = true;
    Py_BEGIN_ALLOW_THREADS
    if (forked || threads == 1) {
        succeeded = work(call, &next_task);
    } else {
#pragma omp parallel num_threads(threads)
        if (!work(call, &next_task)) succeeded = false;
    }
    Py_END_ALLOW_THREADS
    return succeeded ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static const struct kernel *kernel_named(const char *name) {
    for (int i = 0; i < kernel_count; i++)
        if (!strcmp(kernels[i]->name, name)) return kernels[i];
    PyErr_Format(PyExc_ValueError, "this processor cannot run %s", name);
    return NULL;
}

static int address(PyObject *number, void *pointer) {
    void *value = PyLong_AsVoidPtr(number);
    memcpy(pointer, &value, sizeof value);
    return !PyErr_Occurred();
}

static PyObject *vote(PyObject *module, PyObject *arguments) {
    (void)module;
    struct problem p;
    const char *name;
    int threads;
    if (!PyArg_ParseTuple(arguments, "si(O&iLLL)(LLLii)(O&O&O&O&O&O&O&O&)(Kifp)(O&O&O&O&O&O&)", &name, &threads,
                          address, &p.features, &p.feature_type, &p.sentence_stride, &p.token_stride, &p.hidden_stride,
                          &p.sentences, &p.tokens, &p.hidden, &p.classes, &p.draws,
                          address, &p.mu, address, &p.rho, address, &p.student_labels, address, &p.lengths,
                          address, &p.offsets, address, &p.mask, address, &p.bias_mu, address, &p.bias_rho,
                          &p.seed, &p.sure_count, &p.screen_width, &p.sample_logits,
                          address, &p.labels, address, &p.token_frequency, address, &p.token_disagrees,
                          address, &p.frequency, address, &p.disagrees, address, &p.selected))
        return NULL;
    const struct kernel *kernel = kernel_named(name);
    if (!kernel) return NULL;
    bool succeeded;
    Py_BEGIN_ALLOW_THREADS
    succeeded = run_vote(kernel, &p, threads);
    Py_END_ALLOW_THREADS
    return succeeded ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyObject *run_crf(const struct kernel *kernel, const struct crf *c, int threads) {
    const int64_t width = c->tags < 24 ? 24 : c->tags; /* a token of few tags costs what its exponentials do */
    const bool is_small = c->batch * c->length * (c->paths ? c->tags * c->tags : width * width) < PRODUCTS_PER_THREAD / 2;
    return run_tasks(kernel->crf_work, c, c->batch < 2 || is_small ? 1 : threads);
}

static PyObject *crf(PyObject *module, PyObject *arguments) {
    (void)module;
    struct crf c;
    const char *name;
    int threads;
    if (!PyArg_ParseTuple(arguments, "si(LLi)(O&O&O&O&O&O&O&O&O&O&O&)", &name, &threads, &c.batch, &c.length, &c.tags,
                          address, &c.emissions, address, &c.transitions, address, &c.start, address, &c.end,
                          address, &c.mask, address, &c.given, address, &c.costs,
                          address, &c.value, address, &c.per_position, address, &c.per_transition, address, &c.paths))
        return NULL;
    const struct kernel *kernel = kernel_named(name);
    if (!kernel) return NULL;
    if (!c.value && !c.paths) return Py_NewRef(Py_None); /* an empty tensor has no address */
    return run_crf(kernel, &c, threads);
}

static PyObject *likelihood(PyObject *module, PyObject *arguments) {
    (void)module;
    struct likelihood l = {0};
    struct crf *c = &l.crf;
    const char *name;
    int threads;
    if (!PyArg_ParseTuple(arguments, "si(LLi)ddp(O&O&O&O&O&O&O&O&O&O&O&O&)", &name, &threads, &c->batch, &c->length, &c->tags,
                          &l.sign, &l.scale, &l.per_token, address, &c->emissions, address, &c->transitions, address, &c->start,
                          address, &c->end, address, &c->mask, address, &c->given, address, &l.penalties, address, &l.total,
                          address, &c->per_position, address, &l.by_transitions, address, &l.by_start, address, &l.by_end))
        return NULL;
    const struct kernel *kernel = kernel_named(name);
    if (!kernel) return NULL;
    struct crf ready = *c;
    char *scratch = aligned_alloc(64, lay_out_likelihood(&l, &ready, NULL));
    if (!scratch) return PyErr_NoMemory();
    lay_out_likelihood(&l, &ready, scratch);
    const int64_t tokens = begin_likelihood(&l, &ready);
    PyObject *none = tokens < 0 ? Py_NewRef(Py_None) : run_crf(kernel, &ready, threads);
    const bool is_sound = none && tokens >= 0 && end_likelihood(&l, &ready, tokens);
    free(scratch);
    if (!none) return NULL;
    Py_DECREF(none);
    return PyBool_FromLong(is_sound);
}

static PyObject *attention(PyObject *module, PyObject *arguments) {
    (void)module;
    struct attention a;
    const char *name;
    int threads;
    if (!PyArg_ParseTuple(arguments, "si(LLLLLLLLfp)(Kf)(O&O&O&O&O&O&O&O&)", &name, &threads,
                          &a.windows, &a.longest, &a.heads, &a.key_heads, &a.width, &a.behind, &a.ahead, &a.buckets,
                          &a.scale, &a.in_bf16, &a.dropout.seed, &a.dropout.rate,
                          address, &a.offsets, address, &a.is_key, address, &a.bucket_of, address, &a.qkv, address, &a.distances,
                          address, &a.gradient, address, &a.result, address, &a.of_distances))
        return NULL;
    const struct kernel *kernel = kernel_named(name);
    return kernel ? run_tasks(kernel->attention_work, &a, threads) : NULL;
}

static PyObject *gelu(PyObject *module, PyObject *arguments) {
    (void)module;
    struct gelu g;
    const char *name;
    int threads;
    if (!PyArg_ParseTuple(arguments, "siLp(O&O&O&)", &name, &threads, &g.count, &g.in_bf16,
                          address, &g.values, address, &g.gradient, address, &g.result))
        return NULL;
    const struct kernel *kernel = kernel_named(name);
    return kernel ? run_tasks(kernel->gelu_work, &g, threads) : NULL;
}

static PyObject *residual(PyObject *module, PyObject *arguments) {
    (void)module;
    struct residual r;
    const char *name;
    int threads;
    if (!PyArg_ParseTuple(arguments, "si(LLpf)(Kf)(O&O&O&O&O&O&O&O&O&)", &name, &threads,
                          &r.rows, &r.width, &r.in_bf16, &r.epsilon, &r.dropout.seed, &r.dropout.rate,
                          address, &r.weight, address, &r.bias, address, &r.normalised, address, &r.scales,
                          address, &r.states, address, &r.values, address, &r.result, address, &r.result_copy,
                          address, &r.gradient))
        return NULL;
    const struct kernel *kernel = kernel_named(name);
    return kernel ? run_tasks(kernel->residual_work, &r, threads) : NULL;
}

/* For memory that is about to be filled. Each step's gradients are new, and faulting them in by small pages is slow. */
static void ask_for_huge_pages(void *start, size_t bytes) {
#if defined(MADV_HUGEPAGE)
    enum { HUGE_PAGE = 2 << 20 };
    const uintptr_t first = round_up((uintptr_t)start, HUGE_PAGE), end = ((uintptr_t)start + bytes) / HUGE_PAGE * HUGE_PAGE;
    if (first < end) madvise((void *)first, end - first, MADV_HUGEPAGE);
#else
    (void)start, (void)bytes;
#endif
}

static PyObject *int8_linear(PyObject *module, PyObject *arguments) {
    (void)module;
    struct int8_linear r;
    const char *name;
    int threads;
    if (!PyArg_ParseTuple(arguments, "si(LLLpp)(pK)(O&O&O&O&O&O&O&)", &name, &threads,
                          &r.rows, &r.inputs, &r.outputs, &r.values_are_transposed, &r.weight_is_transposed, &r.at_random, &r.seed,
                          address, &r.values, address, &r.weight, address, &r.bias,
                          address, &r.weight_bytes, address, &r.weight_scales, address, &r.weight_sums, address, &r.result))
        return NULL;
    const struct kernel *kernel = kernel_named(name);
    PyObject *none = kernel ? run_tasks(kernel->round_weights_work, &r, threads) : NULL;
    if (!none) return NULL;
    Py_DECREF(none);
    r.threads = threads;
    ask_for_huge_pages(r.result, r.rows * r.outputs * sizeof(float));
    return run_tasks(kernel->int8_linear_work, &r, threads);
}

static PyObject *row_weights(PyObject *module, PyObject *arguments) {
    (void)module;
    struct row_draw d;
    const char *name;
    int threads;
    if (!PyArg_ParseTuple(arguments, "si(LLp)(dd)(O&O&O&)", &name, &threads,
                          &d.rows, &d.width, &d.in_bf16, &d.variance, &d.offset,
                          address, &d.gradient, address, &d.norms, address, &d.weights))
        return NULL;
    const struct kernel *kernel = kernel_named(name);
    PyObject *none = kernel ? run_tasks(kernel->row_norms_work, &d, threads) : NULL;
    if (none) weigh_rows(&d);
    return none;
}

static PyObject *instruction_sets(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    PyObject *names = PyTuple_New(kernel_count);
    for (int i = 0; names && i < kernel_count; i++) {
        PyObject *name = PyUnicode_FromString(kernels[i]->name);
        if (!name || PyTuple_SetItem(names, i, name)) Py_CLEAR(names);
    }
    return names;
}

static PyMethodDef methods[] = {
    {"vote", vote, METH_VARARGS, "Votes on tensors given by address."},
    {"crf", crf, METH_VARARGS, "Sums over, or decodes, CRFs given by address."},
    {"likelihood", likelihood, METH_VARARGS, "A batch's summed loss and its gradients. False if a tag or the sum is bad."},
    {"attention", attention, METH_VARARGS, "Attention within windows of packed rows, or its backward pass."},
    {"gelu", gelu, METH_VARARGS, "GELU, or its backward pass."},
    {"residual", residual, METH_VARARGS, "Dropout, a residual sum and LayerNorm, or their backward pass."},
    {"int8_linear", int8_linear, METH_VARARGS, "A linear layer in int8."},
    {"row_weights", row_weights, METH_VARARGS, "Draws rows of a gradient, and weighs them."},
    {"instruction_sets", instruction_sets, METH_NOARGS, "The kernels that this processor runs, best first."},
    {NULL, NULL, 0, NULL},
};

PyMODINIT_FUNC PyInit__native(void) {
    static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = methods};
    find_kernels();
    pthread_atfork(NULL, NULL, note_fork);
    return PyModule_Create(&definition);
}
