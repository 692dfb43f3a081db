// Runs the OpenCL twins at the small sizes of ../src/simple.rs, checks each and prints its time.
// Start it through ./run. Each workload gets a process of its own, which frees what it allocated.

#define _POSIX_C_SOURCE 200809L
#define CL_TARGET_OPENCL_VERSION 120

#include <CL/cl.h>
#include <math.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

static const char *workload = "setup";
static cl_context context;
static cl_command_queue queue;
static cl_program program;
static int warm_ups, rounds;
static uint32_t passes_run;  // The warm-up included.

static _Noreturn void fail(const char *format, ...) {
    va_list args;
    va_start(args, format);
    fprintf(stderr, "opencl: %s: ", workload);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    exit(1);
}

static void check(cl_int status, const char *call) {
    if (status != CL_SUCCESS) fail("%s returned %d", call, status);
}

#define CL(function, ...) check(function(__VA_ARGS__), #function)

// Every element of these workloads, float or 32-bit integer, is exact as a double.
static void expect(int index, double got, double want) {
    if (got != want) fail("element %d is %.17g, expected %.17g", index, got, want);
}

static void *zeroed(size_t bytes) {
    void *data = calloc(bytes, 1);
    if (!data) fail("out of memory");
    return data;
}

// The same function as in ../src/data.rs.
static uint32_t noise(uint32_t seed, uint32_t index) {
    uint32_t h = (index + (seed << 28)) * 0x9e3779b1u;
    h = (h ^ (h >> 15)) * 0x2c1b3c6du;
    return h ^ (h >> 13);
}

static float *small_floats(uint32_t seed, int len) {
    float *data = zeroed(4 * len);
    for (int i = 0; i < len; i++) data[i] = (float)(noise(seed, i) % 16) - 8.0f;
    return data;
}

static uint32_t *words(uint32_t seed, int len) {
    uint32_t *data = zeroed(4 * len);
    for (int i = 0; i < len; i++) data[i] = noise(seed, i);
    return data;
}

// Left uninitialised on purpose, so that a checker has to track the kernel's stores.
static cl_mem output(size_t bytes) {
    cl_int status;
    cl_mem buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, bytes, NULL, &status);
    check(status, "clCreateBuffer");
    return buffer;
}

static cl_mem upload(const void *data, size_t bytes) {
    cl_mem buffer = output(bytes);
    CL(clEnqueueWriteBuffer, queue, buffer, CL_TRUE, 0, bytes, data, 0, NULL, NULL);
    return buffer;
}

static cl_mem zeros(size_t bytes) { return upload(zeroed(bytes), bytes); }

static void *download(cl_mem buffer, size_t bytes) {
    void *data = zeroed(bytes);
    CL(clEnqueueReadBuffer, queue, buffer, CL_TRUE, 0, bytes, data, 0, NULL, NULL);
    return data;
}

typedef struct {
    cl_kernel kernel;
    size_t global[2], local[2];
} Launch;

// Takes a CUDA-style grid and block. `types` has a letter per argument: buffer, int or float.
static Launch prepare(const char *name, size_t grid_x, size_t grid_y, size_t block_x,
                      size_t block_y, const char *types, ...) {
    cl_int status;
    cl_kernel kernel = clCreateKernel(program, name, &status);
    check(status, "clCreateKernel");
    va_list args;
    va_start(args, types);
    for (cl_uint i = 0; types[i]; i++) {
        if (types[i] == 'b')
            CL(clSetKernelArg, kernel, i, sizeof(cl_mem), &(cl_mem){va_arg(args, cl_mem)});
        else if (types[i] == 'i')
            CL(clSetKernelArg, kernel, i, sizeof(int), &(int){va_arg(args, int)});
        else
            CL(clSetKernelArg, kernel, i, sizeof(float), &(float){(float)va_arg(args, double)});
    }
    va_end(args);
    return (Launch){kernel, {grid_x * block_x, grid_y * block_y}, {block_x, block_y}};
}

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

// The best round's time. A round enqueues the `count` launches `passes` times and finishes once.
static double measure(int passes, const Launch *launches, int count) {
    double best = INFINITY;
    CL(clFinish, queue);
    for (int round = -warm_ups; round < rounds; round++) {
        double start = now();
        for (int pass = 0; pass < passes; pass++)
            for (const Launch *l = launches; l < launches + count; l++)
                CL(clEnqueueNDRangeKernel, queue, l->kernel, 2, NULL, l->global, l->local, 0, NULL,
                   NULL);
        CL(clFinish, queue);
        if (round >= 0) best = fmin(best, now() - start);
        passes_run += passes;
    }
    return best;
}

static double saxpy(void) {
    const int n = 1 << 19;
    const float a = 3.0f, *x = small_floats(1, n), *y = small_floats(2, n);
    cl_mem d_x = upload(x, 4 * n), d_y = upload(y, 4 * n), d_out = output(4 * n);
    Launch launch = prepare("saxpy", n / 256, 1, 256, 1, "fbbbi", a, d_x, d_y, d_out, n);
    double seconds = measure(1, &launch, 1);
    const float *out = download(d_out, 4 * n);
    for (int i = 0; i < n; i++) expect(i, out[i], a * x[i] + y[i]);
    return seconds;
}

static double matmul(void) {
    const int n = 128, bytes = 4 * n * n;
    const float *left = small_floats(1, n * n), *right = small_floats(2, n * n);
    cl_mem d_left = upload(left, bytes), d_right = upload(right, bytes), d_out = output(bytes);
    Launch launch = prepare("matmul", n / 16, n / 16, 16, 16, "bbbi", d_left, d_right, d_out, n);
    double seconds = measure(1, &launch, 1);
    const float *out = download(d_out, bytes);
    for (int i = 0; i < n * n; i++) {
        float sum = 0.0f;
        for (int k = 0; k < n; k++) sum += left[i / n * n + k] * right[k * n + i % n];
        expect(i, out[i], sum);
    }
    return seconds;
}

static double reduce(void) {
    const int n = 1 << 20;
    const uint32_t *in = words(1, n);
    cl_mem d_in = upload(in, 4 * n), d_total = zeros(4);
    Launch launch = prepare("reduce", n / (256 * 64), 1, 256, 1, "bbi", d_in, d_total, n);
    double seconds = measure(1, &launch, 1);
    uint32_t sum = 0;
    for (int i = 0; i < n; i++) sum += in[i];
    expect(0, *(uint32_t *)download(d_total, 4), sum * passes_run);
    return seconds;
}

static double softmax(void) {
    const int rows = 64, cols = 2048, bytes = 4 * rows * cols;
    float *in = zeroed(bytes);
    for (int i = 0; i < rows * cols; i++) in[i] = (float)(noise(1, i) % 4096) / 512.0f;
    cl_mem d_in = upload(in, bytes), d_out = output(bytes);
    Launch launch = prepare("softmax", rows, 1, 128, 1, "bbi", d_in, d_out, cols);
    double seconds = measure(1, &launch, 1);
    const float *out = download(d_out, bytes);
    for (int row = 0; row < rows; row++) {
        double sum = 0.0;
        for (int col = 0; col < cols; col++) sum += expf(in[row * cols + col]);
        for (int col = 0; col < cols; col++) {
            double got = out[row * cols + col], want = expf(in[row * cols + col]) / sum;
            if (isnan(got) || fabs(got - want) > 1e-4 * want)
                fail("row %d, column %d is %g, expected %g", row, col, got, want);
        }
    }
    return seconds;
}

static float *smooth(const float *g, int n) {
    float *next = memcpy(zeroed(4 * n * n), g, 4 * n * n);
    for (int y = 1; y < n - 1; y++)
        for (int i = y * n + 1; i < y * n + n - 1; i++)
            next[i] = 0.5f * g[i] + 0.125f * (g[i - 1] + g[i + 1] + g[i - n] + g[i + n]);
    return next;
}

static double stencil(void) {
    const int n = 320, bytes = 4 * n * n;
    const float *in = small_floats(1, n * n);
    cl_mem d_in = upload(in, bytes), d_mid = output(bytes), d_out = output(bytes);
    Launch steps[] = {
        prepare("stencil", n / 32, n / 8, 32, 8, "bbi", d_in, d_mid, n),
        prepare("stencil", n / 32, n / 8, 32, 8, "bbi", d_mid, d_out, n),
    };
    double seconds = measure(1, steps, COUNT(steps));
    const float *out = download(d_out, bytes), *want = smooth(smooth(in, n), n);
    for (int i = 0; i < n * n; i++) expect(i, out[i], want[i]);
    return seconds;
}

static double histogram(void) {
    const int n = 1 << 19;
    uint8_t *in = zeroed(n);
    for (int i = 0; i < n; i++) in[i] = (uint8_t)noise(1, i);
    cl_mem d_in = upload(in, n), d_bins = zeros(4 * 256);
    Launch launch = prepare("histogram", n / (256 * 64), 1, 256, 1, "bbi", d_in, d_bins, n);
    double seconds = measure(1, &launch, 1);
    uint32_t want[256] = {0}, *bins = download(d_bins, 4 * 256);
    for (int i = 0; i < n; i++) want[in[i]]++;
    for (int i = 0; i < 256; i++) expect(i, bins[i], want[i] * passes_run);
    return seconds;
}

static double transpose(void) {
    const int n = 512, bytes = 4 * n * n;
    float *in = zeroed(bytes);
    for (int i = 0; i < n * n; i++) in[i] = (float)(noise(1, i) >> 8);
    cl_mem d_in = upload(in, bytes), d_out = output(bytes);
    Launch launch = prepare("transpose", n / 32, n / 32, 32, 8, "bbi", d_in, d_out, n);
    double seconds = measure(1, &launch, 1);
    const float *out = download(d_out, bytes);
    for (int i = 0; i < n * n; i++) expect(i, out[i], in[i % n * n + i / n]);
    return seconds;
}

static double scan(void) {
    const int n = 1 << 16, blocks = n / 256;
    const uint32_t *in = words(1, n);
    cl_mem d_in = upload(in, 4 * n), d_out = output(4 * n), d_totals = output(4 * blocks);
    Launch steps[] = {
        prepare("scan_blocks", blocks, 1, 256, 1, "bbb", d_in, d_out, d_totals),
        prepare("scan_totals", 1, 1, 256, 1, "bi", d_totals, blocks),
        prepare("scan_add", blocks, 1, 256, 1, "bb", d_out, d_totals),
    };
    double seconds = measure(1, steps, COUNT(steps));
    uint32_t sum = 0, *out = download(d_out, 4 * n);
    for (int i = 0; i < n; i++) expect(i, out[i], sum += in[i]);
    return seconds;
}

static double spmv(void) {
    const int rows = 1 << 15;
    int *start = zeroed(4 * (rows + 1));
    for (int row = 0; row < rows; row++) start[row + 1] = start[row] + 1 + noise(1, row) % 31;
    const int entries = start[rows];
    int *col = zeroed(4 * entries);
    for (int k = 0; k < entries; k++) col[k] = noise(2, k) % rows;
    const float *value = small_floats(3, entries), *x = small_floats(4, rows);
    cl_mem d_start = upload(start, 4 * (rows + 1)), d_col = upload(col, 4 * entries);
    cl_mem d_value = upload(value, 4 * entries), d_x = upload(x, 4 * rows), d_y = output(4 * rows);
    Launch launch =
        prepare("spmv", rows / 256, 1, 256, 1, "bbbbbi", d_start, d_col, d_value, d_x, d_y, rows);
    double seconds = measure(1, &launch, 1);
    const float *y = download(d_y, 4 * rows);
    for (int row = 0; row < rows; row++) {
        float sum = 0.0f;
        for (int k = start[row]; k < start[row + 1]; k++) sum += value[k] * x[col[k]];
        expect(row, y[row], sum);
    }
    return seconds;
}

static double mandelbrot(void) {
    const int n = 128, limit = 256;
    const float pixel = 2.5f / n;
    cl_mem d_counts = output(4 * n * n);
    Launch launch =
        prepare("mandelbrot", n / 16, n / 16, 16, 16, "bifi", d_counts, n, pixel, limit);
    double seconds = measure(1, &launch, 1);
    const int *counts = download(d_counts, 4 * n * n);
    for (int i = 0; i < n * n; i++) {
        float c_re = fmaf(i % n, pixel, -2.0f), c_im = fmaf(i / n, pixel, -1.25f);
        float re = 0.0f, im = 0.0f;
        int count = 0;
        for (; count < limit && fmaf(re, re, im * im) <= 4.0f; count++) {
            float next_re = fmaf(re, re, fmaf(-im, im, c_re));
            im = fmaf(re + re, im, c_im);
            re = next_re;
        }
        expect(i, counts[i], count);
    }
    return seconds;
}

static double launches(void) {
    cl_mem d_counters = zeros(4 * 32);
    Launch launch = prepare("bump", 1, 1, 32, 1, "b", d_counters);
    double seconds = measure(10000, &launch, 1);
    const uint32_t *counters = download(d_counters, 4 * 32);
    for (int i = 0; i < 32; i++) expect(i, counters[i], (i + 1) * passes_run);
    return seconds;
}

typedef struct {
    const char *name;
    double (*run)(void);
} Workload;

#define W(name) {#name, name}
static const Workload WORKLOADS[] = {
    W(saxpy),     W(matmul), W(reduce), W(softmax),    W(stencil),  W(histogram),
    W(transpose), W(scan),   W(spmv),   W(mandelbrot), W(launches),
};

// The CPU device of the platform with this name, whatever other drivers are installed.
static cl_device_id find_device(const char *platform) {
    cl_platform_id platforms[16];
    cl_uint count = 0;
    if (clGetPlatformIDs(COUNT(platforms), platforms, &count) != CL_SUCCESS) count = 0;
    for (cl_uint i = 0; i < count && i < COUNT(platforms); i++) {
        char name[256];
        CL(clGetPlatformInfo, platforms[i], CL_PLATFORM_NAME, sizeof name, name, NULL);
        if (strcmp(name, platform) != 0) continue;
        cl_device_id device;
        CL(clGetDeviceIDs, platforms[i], CL_DEVICE_TYPE_CPU, 1, &device, NULL);
        return device;
    }
    fail("no OpenCL platform named %s (Debian packages: oclgrind pocl-opencl-icd)", platform);
}

static void build(const char *platform, const char *path) {
    static char text[1 << 16];
    FILE *file = fopen(path, "r");
    if (!file) fail("cannot open %s", path);
    size_t len = fread(text, 1, sizeof text, file);
    if (!feof(file)) fail("cannot read all of %s", path);
    fclose(file);

    cl_int status;
    cl_device_id device = find_device(platform);
    context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
    check(status, "clCreateContext");
    queue = clCreateCommandQueue(context, device, 0, &status);
    check(status, "clCreateCommandQueue");
    program = clCreateProgramWithSource(context, 1, &(const char *){text}, &len, &status);
    check(status, "clCreateProgramWithSource");
    if (clBuildProgram(program, 1, &device, "-cl-std=CL1.2", NULL, NULL) != CL_SUCCESS) {
        CL(clGetProgramBuildInfo, program, device, CL_PROGRAM_BUILD_LOG, sizeof text, text, NULL);
        fail("%s does not compile:\n%s", path, text);
    }
}

// A wrong result or a crash costs only this workload's line.
static bool run(const Workload *w, const char *platform, const char *path) {
    workload = w->name;
    pid_t child = fork();
    if (child == 0) {
        build(platform, path);
        printf("{\"name\":\"%s\",\"size\":\"small\",\"seconds\":%.6f}\n", w->name, w->run());
        exit(0);
    }
    int status;
    if (child < 0 || waitpid(child, &status, 0) < 0) fail("cannot run a child process");
    if (WIFSIGNALED(status))
        fprintf(stderr, "opencl: %s: ended by signal %d\n", w->name, WTERMSIG(status));
    return status == 0;
}

static const Workload *find_workload(const char *name) {
    for (size_t i = 0; i < COUNT(WORKLOADS); i++)
        if (strcmp(WORKLOADS[i].name, name) == 0) return &WORKLOADS[i];
    fprintf(stderr, "opencl: no workload named %s\n", name);
    exit(2);
}

int main(int argc, char **argv) {
    bool pocl = argc >= 3 && strcmp(argv[1], "pocl") == 0;
    if (argc < 3 || (!pocl && strcmp(argv[1], "oclgrind") != 0)) {
        fputs("usage: host pocl|oclgrind KERNELS.cl [NAME...]\n", stderr);
        return 2;
    }
    // PoCL compiles a kernel at its first launch. Oclgrind interprets, so one round is enough.
    const char *platform = pocl ? "Portable Computing Language" : "Oclgrind";
    warm_ups = pocl ? 1 : 0;
    rounds = pocl ? 5 : 1;

    bool ok = true;
    for (int i = 3; i < argc; i++) find_workload(argv[i]);
    for (int i = 3; i < argc; i++) ok &= run(find_workload(argv[i]), platform, argv[2]);
    if (argc == 3)
        for (size_t i = 0; i < COUNT(WORKLOADS); i++) ok &= run(&WORKLOADS[i], platform, argv[2]);
    return ok ? 0 : 1;
}
