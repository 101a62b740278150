// A double of the CUDA driver, which is as unforgiving as the driver's documentation allows.
//
// The host faults on device addresses. Nothing on a stream happens until it is synchronised. Fresh
// memory holds rubbish, and a call without a current context fails. Memory is in System V segments,
// so that other processes can map it.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <sstream>
#include <utility>
#include <vector>

#include "machine.h"

enum {
    SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201, INVALID_HANDLE = 400, NOT_FOUND = 500, ILLEGAL_ADDRESS = 700,
};

struct Visible {
    int device;
    std::string uuid;
    bool has_context = false;
};

struct Allocation {
    uint64_t len;
    char* bytes;
    // -1 for a mapping of another process's.
    int segment;
    int ordinal;
};

struct Handle {
    int process, segment;
    uint64_t len;
    char rest[48];
};

// Touching every page of a large slab would take most of a test's time.
constexpr uint64_t RUBBISH_BYTES = 16 << 20;

using Stream = std::vector<std::function<void()>>;

// Never destroyed, since threads may still call while the process exits.
static auto& lock = *new std::mutex;
static auto& visible = *new std::vector<Visible>;
static auto& allocations = *new std::map<uint64_t, Allocation>;
static auto& pinned = *new std::map<const char*, size_t>;
static auto& launches = *new std::map<std::string, int>;
static auto& default_stream = *new Stream;
static auto& streams = *new std::set<Stream*>{&default_stream};
static bool is_broken;
static uint64_t allocated_bytes;
static Counts* counts = new Counts();
static thread_local Visible* current;

#define LOCKED std::lock_guard<std::mutex> guard(lock)
#define IN_CONTEXT LOCKED; if (!current) return INVALID_CONTEXT

void* backing(uint64_t address, uint64_t len) {
    auto after = allocations.upper_bound(address);
    if (after == allocations.begin()) misuse("an address is not the device's");
    auto& [start, allocation] = *--after;
    if (address + len > start + allocation.len) misuse("a range is not inside an allocation");
    return allocation.bytes + (address - start);
}

// Gives 0 if there is no such segment.
static uint64_t add_allocation(int segment, uint64_t len, bool is_own) {
    static uint64_t next = uint64_t(mmap(nullptr, 1ull << 40, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    void* bytes = shmat(segment, nullptr, 0);
    // Linux keeps it for as long as any process has it, and still lets others attach it.
    shmctl(segment, IPC_RMID, nullptr);
    if (bytes == MAP_FAILED) return 0;
    allocations[next] = {len, static_cast<char*>(bytes), is_own ? segment : -1, int(current - visible.data())};
    return std::exchange(next, next + (len / 256 + 2) * 256);
}

static void remove_allocation(uint64_t address, bool is_own) {
    auto found = allocations.extract(address);
    if (!found || (found.mapped().segment >= 0) != is_own) misuse("memory is freed that is not allocated");
    shmdt(found.mapped().bytes);
    if (is_own) allocated_bytes -= found.mapped().len;
}

// 0, 1 and 2 name the default streams.
static Stream& named(Stream* stream) { return uintptr_t(stream) <= 2 ? default_stream : *stream; }

static void count_copy(uint64_t& count, const void* on_host, size_t len) {
    auto start = static_cast<const char*>(on_host);
    auto after = pinned.upper_bound(start);
    bool is_pinned = after != pinned.begin() && start + len <= std::prev(after)->first + std::prev(after)->second;
    count += len, counts->pageable_bytes += is_pinned ? 0 : len;
}

static void keep_counts_in(const std::string& folder) {
    int file = open((folder + "/" + std::to_string(getpid())).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 || ftruncate(file, sizeof(Counts))) misuse("DOUBLE_COUNTS is no folder");
    counts = static_cast<Counts*>(mmap(nullptr, sizeof(Counts), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    close(file);
}

static void die_if_first() {
    std::string mark = std::string(getenv("DOUBLE_LOG")) + ".died";
    if (open(mark.c_str(), O_CREAT | O_EXCL, 0600) >= 0) raise(SIGKILL);
}

// As in CUDA, the list ends at its first entry that names nothing.
static bool add_visible(const std::string& entry) {
    for (int device = 0; device < device_count(); device++) {
        for (int instance = 0; instance <= 2 * is_divided(device); instance++) {
            bool is_named = entry.size() > 4 && uuid(device, instance).rfind(entry, 0) == 0;
            if (is_named || entry == std::to_string(device)) return visible.push_back({device, uuid(device, instance)}), true;
        }
    }
    return false;
}

extern "C" {
int cuGetErrorString(int code, const char** text) {
    *text = code == OUT_OF_MEMORY ? "out of memory" : code == NO_DEVICE ? "no CUDA-capable device is detected" : "invalid use";
    return SUCCESS;
}

int cuInit(unsigned) {
    LOCKED;
    if (!visible.empty()) return SUCCESS;
    if (const char* list = getenv("CUDA_VISIBLE_DEVICES")) {
        std::istringstream entries(list);
        for (std::string entry; getline(entries, entry, ',') && add_visible(entry);) {}
    } else {
        for (int device = 0; device < device_count(); device++) add_visible(std::to_string(device));
    }
    return visible.empty() ? NO_DEVICE : SUCCESS;
}

int cuDeviceGet(int* device, int ordinal) {
    LOCKED;
    *device = ordinal;
    return visible.empty() ? NOT_INITIALIZED : size_t(ordinal) < visible.size() ? SUCCESS : INVALID_DEVICE;
}

int cuDeviceGetPCIBusId(char* text, int len, int device) {
    return snprintf(text, len, "0000:%02X:00.0", visible.at(device).device), SUCCESS;
}

int cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = setting("DOUBLE_MEMORY", 8ll << 30), SUCCESS; }

int cuDevicePrimaryCtxRetain(Visible** context, int device) {
    LOCKED;
    *context = &visible.at(device);
    if (std::exchange((*context)->has_context, true)) return SUCCESS;
    if (getenv("DOUBLE_COUNTS")) keep_counts_in(getenv("DOUBLE_COUNTS"));
    if (!getenv("DOUBLE_LOG")) return SUCCESS;
    FILE* log = fopen(getenv("DOUBLE_LOG"), "a");
    fprintf(log, "%d %s\n", getpid(), (*context)->uuid.c_str());
    return fclose(log), SUCCESS;
}

int cuCtxSetCurrent(Visible* context) { return current = context, SUCCESS; }

int cuCtxGetCurrent(Visible** context) { return *context = current, SUCCESS; }

// Only interpreters and UCX's own copies need it, and UCX never sees the double.
int cuCtxSynchronize() {
    IN_CONTEXT;
    if (!strstr(program_invocation_short_name, "python")) misuse("the whole device is waited for");
    for (Stream* stream : streams) {
        for (auto& operation : std::exchange(*stream, {})) operation();
    }
    return counts->syncs++, is_broken ? ILLEGAL_ADDRESS : SUCCESS;
}

// Not the driver's: it does what a kernel's wild access would.
int breakContext() { return is_broken = true, SUCCESS; }

int cuPointerGetAttribute(int* ordinal, int, uint64_t address) {
    LOCKED;
    auto after = allocations.upper_bound(address);
    if (after == allocations.begin() || address >= std::prev(after)->first + std::prev(after)->second.len) return INVALID_VALUE;
    return *ordinal = std::prev(after)->second.ordinal, SUCCESS;
}

int cuMemAlloc_v2(uint64_t* address, size_t len) {
    IN_CONTEXT;
    if (len == 0) misuse("an allocation is empty");
    uint64_t all = setting("DOUBLE_MEMORY", 8ll << 30);
    if (allocated_bytes + len > (launches["scatter"] ? setting("DOUBLE_FREE", all) : all)) return OUT_OF_MEMORY;
    *address = add_allocation(shmget(IPC_PRIVATE, len, 0600 | SHM_NORESERVE), len, true);
    if (!*address) misuse("the host has no room for the device's memory");
    memset(backing(*address, len), 0xa5, std::min(len, RUBBISH_BYTES));
    return counts->allocations++, allocated_bytes += len, SUCCESS;
}

int cuMemFree_v2(uint64_t address) {
    IN_CONTEXT;
    return remove_allocation(address, true), SUCCESS;
}

int cuIpcGetMemHandle(Handle* handle, uint64_t address) {
    IN_CONTEXT;
    auto found = allocations.find(address);
    if (found == allocations.end() || found->second.segment < 0) misuse("what is shared is not an allocation");
    return *handle = {getpid(), found->second.segment, found->second.len, {}}, SUCCESS;
}

int cuIpcOpenMemHandle_v2(uint64_t* address, Handle handle, unsigned) {
    IN_CONTEXT;
    if (handle.process == getpid()) return INVALID_CONTEXT;
    *address = add_allocation(handle.segment, handle.len, false);
    return *address ? (counts->mappings++, SUCCESS) : INVALID_HANDLE;
}

int cuIpcCloseMemHandle(uint64_t address) {
    IN_CONTEXT;
    return remove_allocation(address, false), SUCCESS;
}

int cuMemHostAlloc(void** start, size_t len, unsigned) {
    IN_CONTEXT;
    *start = aligned_alloc(4096, len);
    return pinned[static_cast<char*>(*start)] = len, SUCCESS;
}

int cuMemFreeHost(void* start) {
    IN_CONTEXT;
    return pinned.erase(static_cast<char*>(start)), free(start), SUCCESS;
}

int cuStreamCreate(Stream** stream, unsigned) {
    IN_CONTEXT;
    return counts->streams++, streams.insert(*stream = new Stream), SUCCESS;
}

int cuStreamSynchronize(Stream* stream) {
    IN_CONTEXT;
    for (auto& operation : std::exchange(named(stream), {})) operation();
    return counts->syncs++, SUCCESS;
}

int cuStreamDestroy_v2(Stream* stream) {
    IN_CONTEXT;
    if (!stream->empty()) misuse("a stream is destroyed with work on it");
    return streams.erase(stream), delete stream, SUCCESS;
}

int cuMemcpyHtoDAsync_v2(uint64_t to, const void* from, size_t len, Stream* stream) {
    IN_CONTEXT;
    count_copy(counts->uploaded_bytes, from, len);
    return named(stream).push_back([=] { memcpy(backing(to, len), from, len); }), SUCCESS;
}

int cuMemcpyDtoHAsync_v2(void* to, uint64_t from, size_t len, Stream* stream) {
    IN_CONTEXT;
    count_copy(counts->downloaded_bytes, to, len);
    return named(stream).push_back([=] { memcpy(to, backing(from, len), len); }), SUCCESS;
}

int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t len, Stream* stream) {
    IN_CONTEXT;
    return named(stream).push_back([=] { memcpy(backing(to, len), backing(from, len), len); }), SUCCESS;
}

int cuModuleLoadData(const char** module, const char* ptx) {
    IN_CONTEXT;
    return *module = ptx, SUCCESS;
}

// The PTX is not run, but it must declare the kernel as the source does.
int cuModuleGetFunction(const Kernel** kernel, const char* ptx, const char* name) {
    IN_CONTEXT;
    if (!(*kernel = find_kernel(name))) return NOT_FOUND;
    auto declares = [&](size_t index) { return strstr(ptx, (".u64 " + std::string(name) + "_param_" + std::to_string(index)).c_str()); };
    return declares((*kernel)->parameters - 1) && !declares((*kernel)->parameters) ? SUCCESS : NOT_FOUND;
}

int cuLaunchKernel(const Kernel* kernel, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                   unsigned, Stream* stream, uint64_t** parameters, void**) {
    IN_CONTEXT;
    if (blocks == 0) misuse("a launch has no blocks");
    const char* fatal = getenv("DOUBLE_DIES");
    if (++launches[kernel->name] == 3 && fatal && !strcmp(fatal, kernel->name)) die_if_first();
    std::vector<uint64_t> words;
    for (size_t index = 0; index < kernel->parameters; index++) words.push_back(*parameters[index]);
    return stream->push_back([=] { run_kernel(*kernel, blocks, threads, words.data()); }), SUCCESS;
}
}
