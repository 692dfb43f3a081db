/* A library that has the name and the symbols of one of NVIDIA's, and no code of its own.
 *
 * Each function jumps through a slot, which is filled as the library loads. A shared stand-in asks
 * gpusan's runtime for the addresses. The static one (STATIC) asks the shared CUDA runtime, so that
 * one program runs on both back ends. A slot that stays as it is leads to `refuse`.
 *
 * The build script defines SONAME, CUDA_MAJOR, and NAMES: a file that lists FUNCTION(name).
 */

#include <dlfcn.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef STATIC
#define PROVIDER SONAME
#define VISIBILITY(name) ".hidden " #name "\n"
#else
#define PROVIDER "libcuda.so.1"
#define VISIBILITY(name)
#endif

#if defined(__x86_64__)
#define JUMP_THROUGH_SLOT "jmp *2f(%rip)\n"
#define REFUSE_BY_NAME "lea 3f(%rip), %rdi\n jmp refuse\n"
#elif defined(__aarch64__)
#define JUMP_THROUGH_SLOT "adrp x16, 2f\n ldr x16, [x16, :lo12:2f]\n br x16\n"
#define REFUSE_BY_NAME "adrp x0, 3f\n add x0, x0, :lo12:3f\n b refuse\n"
#else
#error "CUDA runs only on x86-64 and AArch64"
#endif

struct slot {
    void *function;
    const char *name;
};

/* Assembly, since C cannot hand on arguments whose types it does not know. */
#define FUNCTION(name)                                                              \
    ".pushsection .text\n .balign 4\n"                                              \
    ".globl " #name "\n .type " #name ", %function\n" VISIBILITY(name)              \
    #name ": " JUMP_THROUGH_SLOT "1: " REFUSE_BY_NAME                               \
    ".section .data\n 2: .quad 1b, 3f\n"                                            \
    ".section .rodata\n 3: .asciz \"" #name "\"\n .popsection\n"

__asm__(".pushsection .data\n .balign 8\n slots:\n .popsection\n"
#include NAMES
        ".pushsection .data\n .quad 0, 0\n .popsection\n");

extern struct slot slots[] __attribute__((visibility("hidden")));

static void *provider;

__attribute__((used)) static size_t refuse(const char *name) {
    size_t (*report)(const char *) = provider ? dlsym(provider, "gpusan_refuse") : NULL;
    if (report) {
        return report(name);
    }
    fprintf(stderr,
            "error: `%s` was not found in " SONAME "\n"
            "help: this program was built for checking; run it with `cargo gpusan exec`\n",
            name);
    exit(1);
}

static void *find(const char *name) {
#ifdef STATIC
    return dlsym(provider, name);
#else
    static void *(*lookup)(const char *, int);
    lookup = lookup ? lookup : dlsym(provider, "gpusan_library_function");
    return lookup ? lookup(name, CUDA_MAJOR) : NULL;
#endif
}

/* Runs before the constructors with which nvcc registers kernels. */
__attribute__((constructor(101))) static void fill_slots(void) {
    provider = dlopen(PROVIDER, RTLD_LAZY);
    for (struct slot *slot = slots; provider && slot->name; slot++) {
        void *found = find(slot->name);
        slot->function = found ? found : slot->function;
    }
    dlerror();
}
