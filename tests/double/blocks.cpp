// Runs the real kernels on the host. A block's threads are fibers, which change only at barriers.
//
// A warp runs as far as it can before the next, in an order that varies by block, so a missing
// barrier shows as a wrong result.

#include <ucontext.h>

#include <cstring>
#include <utility>
#include <vector>

#include "machine.h"

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static

static struct { unsigned x; } threadIdx, blockIdx, gridDim;

struct Barrier {
    unsigned waiting, passed;
};

struct Fiber {
    ucontext_t context;
    std::vector<char> stack = std::vector<char>(64 << 10);
    bool ended;
    // It can go on once the barrier has been passed again.
    Barrier* barrier;
    unsigned passed;
};

static auto& fibers = *new std::vector<Fiber>;
static ucontext_t dispatcher;
static Barrier block_barrier, warp_barriers[32];

static void wait_at(Barrier& barrier, unsigned threads) {
    Fiber& own = fibers[threadIdx.x];
    own.barrier = &barrier, own.passed = barrier.passed;
    if (++barrier.waiting == threads) barrier = {0, barrier.passed + 1};
    swapcontext(&own.context, &dispatcher);
}

static void __syncthreads() { wait_at(block_barrier, fibers.size()); }
static void __syncwarp() { wait_at(warp_barriers[threadIdx.x / 32], 32); }

// Gives the values of all the warp's lanes. A lane can be one call ahead, so two lists take turns.
static const unsigned* exchange(unsigned value) {
    static unsigned values[32][2][32];
    unsigned* lanes = values[threadIdx.x / 32][warp_barriers[threadIdx.x / 32].passed % 2];
    lanes[threadIdx.x % 32] = value;
    return __syncwarp(), lanes;
}

template <typename Test> static unsigned lanes_where(unsigned value, Test test) {
    const unsigned* values = exchange(value);
    unsigned mask = 0;
    for (unsigned lane = 0; lane < 32; lane++) mask |= unsigned(test(values[lane])) << lane;
    return mask;
}

static unsigned __ballot_sync(unsigned, bool vote) { return lanes_where(vote, [](unsigned other) { return other != 0; }); }
static unsigned __match_any_sync(unsigned, unsigned own) { return lanes_where(own, [=](unsigned other) { return other == own; }); }

static unsigned __shfl_up_sync(unsigned, unsigned value, unsigned distance) {
    unsigned lane = threadIdx.x % 32;
    return exchange(value)[lane >= distance ? lane - distance : lane];
}

static unsigned __popc(unsigned bits) { return __builtin_popcount(bits); }
static void atomicAdd(unsigned* sum, unsigned value) { *sum += value; }
static void atomicOr(unsigned* bits, unsigned value) { *bits |= value; }

template <typename T> static T& at(uint64_t address, uint64_t index) {
    if (address % sizeof(T)) misuse("a kernel's access is not aligned");
    return *static_cast<T*>(backing(address + index * sizeof(T), sizeof(T)));
}

#include "shuffle.cu" // A link, so that a packed crate has its own copy.

template <auto kernel, size_t... index> static void unpack(const uint64_t* words, std::index_sequence<index...>) {
    kernel(words[index]...);
}

template <auto kernel, typename... Words> static Kernel describe(const char* name, void (*)(Words...)) {
    return {name, sizeof...(Words), [](const uint64_t* words) { unpack<kernel>(words, std::index_sequence_for<Words...>()); }};
}

const Kernel* find_kernel(const char* name) {
#define KERNEL(function) describe<function>(#function, function)
    static const Kernel kernels[] = {KERNEL(hash), KERNEL(histogram), KERNEL(prefix_sum), KERNEL(fill), KERNEL(scatter), KERNEL(copy), KERNEL(digest)};
    for (const Kernel& kernel : kernels) {
        if (!strcmp(kernel.name, name)) return &kernel;
    }
    return nullptr;
}

static void run_block(unsigned threads, bool backwards) {
    for (unsigned left = threads, before = 0; left; before = 0) {
        for (unsigned warp = 0; warp < threads / 32; warp++) {
            for (bool moved = true; std::exchange(moved, false);) {
                for (unsigned thread = warp * 32; thread < warp * 32 + 32; thread++) {
                    Fiber& fiber = fibers[threadIdx.x = backwards ? threads - 1 - thread : thread];
                    if (fiber.ended || (fiber.barrier && fiber.barrier->passed == fiber.passed)) continue;
                    swapcontext(&dispatcher, &fiber.context);
                    left -= fiber.ended, moved = true, before++;
                }
            }
        }
        if (!before) misuse("some threads never reach a barrier");
    }
}

void run_kernel(const Kernel& kernel, unsigned blocks, unsigned threads, const uint64_t* parameters) {
    static std::pair<const Kernel*, const uint64_t*> launch;
    static unsigned blocks_run;
    launch = {&kernel, parameters};
    gridDim.x = blocks;
    fibers.resize(threads);
    for (blockIdx.x = blocks; blockIdx.x--;) {
        // Threads that never meet need no fibers, which take most of the time.
        if (!strcmp(kernel.name, "hash") || !strcmp(kernel.name, "fill") || !strcmp(kernel.name, "copy")) {
            for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) kernel.call(parameters);
            continue;
        }
        for (Fiber& fiber : fibers) {
            getcontext(&fiber.context);
            fiber.context.uc_stack = {fiber.stack.data(), 0, fiber.stack.size()};
            fiber.context.uc_link = &dispatcher;
            fiber.ended = false, fiber.barrier = nullptr;
            makecontext(&fiber.context, [] { launch.first->call(launch.second), fibers[threadIdx.x].ended = true; }, 0);
        }
        run_block(threads, __builtin_parity(blocks_run++));
    }
    if (getenv("DOUBLE_WRONG") && !strcmp(kernel.name, "scatter")) at<u8>(at<u64>(parameters[6], 0), 0) ^= 1;
}
