// The machine that the doubles of the driver and NVML both show. Variables shape it:
//
//   DOUBLE_DEVICES  how many GPUs there are (1)
//   DOUBLE_MIG      the index of one that is divided into two MIG instances
//   DOUBLE_MEMORY   the bytes of each (8 GiB)
//   DOUBLE_FREE     the bytes that others have left of it, once the worker has checked its kernels
//   DOUBLE_DIES     a kernel: the first process to start it a third time is killed. It needs DOUBLE_LOG
//   DOUBLE_WRONG    the scatter kernel gets one bit wrong
//   DOUBLE_LOG      a file that gets the process and the UUID of every context that is made
//   DOUBLE_COUNTS   a folder that gets a file of `Counts` for each process with a context
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

inline long long setting(const char* name, long long otherwise) {
    const char* text = getenv(name);
    return text ? atoll(text) : otherwise;
}

inline int device_count() { return setting("DOUBLE_DEVICES", 1); }
inline bool is_divided(int device) { return setting("DOUBLE_MIG", -1) == device; }

// An `instance` of 0 is the whole GPU.
inline std::string uuid(int device, int instance) {
    char text[64];
    snprintf(text, sizeof text, "%s-%08x-%04x-4000-8000-00000000d0b1", instance ? "MIG" : "GPU", device, instance);
    return text;
}

[[noreturn]] inline void misuse(const char* what) {
    fprintf(stderr, "the CUDA double was misused: %s\n", what);
    abort();
}

// What a process has asked of the driver. The file outlasts even a killed one.
struct Counts {
    uint64_t allocations, mappings, streams, syncs;
    uint64_t uploaded_bytes, downloaded_bytes;
    // Those of both that were not in pinned memory.
    uint64_t pageable_bytes;
};

// Where device memory really lies. It aborts unless the range is inside one allocation.
void* backing(uint64_t address, uint64_t len);

struct Kernel {
    const char* name;
    size_t parameters;
    void (*call)(const uint64_t*);
};

const Kernel* find_kernel(const char* name);
void run_kernel(const Kernel&, unsigned blocks, unsigned threads, const uint64_t* parameters);
