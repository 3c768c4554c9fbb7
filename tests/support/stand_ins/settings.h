/* The stand-in driver is set up through variables: FAKE_ECC for every GPU, and FAKE3_ECC for GPU 3 alone. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *text(int gpu, const char *name, const char *usual) {
    char variable[64];
    snprintf(variable, sizeof variable, "FAKE%d_%s", gpu, name);
    if (getenv(variable)) return getenv(variable);
    snprintf(variable, sizeof variable, "FAKE_%s", name);
    return getenv(variable) ? getenv(variable) : usual;
}

static int number(int gpu, const char *name, int usual) {
    const char *value = text(gpu, name, NULL);
    return value ? (int)strtol(value, NULL, 0) : usual;
}

static void misbehave(int gpu, const char *function) {
    while (!strcmp(text(gpu, "HANG", ""), function)) sleep(60);
    if (!strcmp(text(gpu, "CRASH", ""), function)) raise(SIGSEGV);
}

#define BUS(gpu) (0x10 + (gpu))
#define UUID_FORMAT "GPU-%d%d%d%daaaa-0000-0000-0000-000000000000"
#define NAME(gpu) text(gpu, "NAME", "NVIDIA A100-SXM4-80GB")
#define ARCH(gpu) number(gpu, "ARCH", 80)
