// Cuts a batch into shards, with the same bytes as the CPU gives.
//
// `hash` runs once for each key. `histogram` counts each tile's rows, or a string column's bytes, by
// partition, and `prefix_sum` turns the counts into each tile's start within each partition. Once the
// host has laid the shards out, `fill` writes their heads and `scatter` their values. Shared memory holds
// the counts of only so many partitions, so `histogram` and `scatter` take a window of them at a time.
//
// `copy` joins shards, or any other stretches of memory. `digest` sums up a table's rows.
//
// Every parameter has 64 bits, and memory is reached only through `at`.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#ifdef __CUDACC__
template <typename T> __device__ __forceinline__ T& at(u64 address, u64 index) {
    return reinterpret_cast<T*>(address)[index];
}
#endif

// `limits.rs` has the same numbers.
constexpr u32 THREADS = 256;
constexpr u32 TILE = 2048;
constexpr u32 WINDOW = 1024;

constexpr u32 WARPS = THREADS / 32;
constexpr u32 EACH = TILE / THREADS;
constexpr u32 ALL_LANES = 0xffffffff;
// The partition of a row outside the window, or of a place past the last row.
constexpr u32 NONE = 0xffff;

// `key.rs` and `split.rs` have the same lists.
enum Form { NOTHING, BIT, SIGNED, UNSIGNED, FLOAT, DECIMAL, BYTES, STRING };
enum Section { BITS, FIXED, LENGTHS, DATA };

__device__ __forceinline__ u32 bit_at(u64 bitmap, u64 index) {
    return at<u8>(bitmap, index / 8) >> index % 8 & 1;
}

// MurmurHash3 for x86, of 32 bits, with the seed 0.
struct Murmur {
    u32 state = 0;

    static __device__ __forceinline__ u32 rotated(u32 word, u32 by) {
        return word << by | word >> (32 - by);
    }

    __device__ __forceinline__ void mix(u32 word) {
        state ^= rotated(word * 0xcc9e2d51u, 15) * 0x1b873593u;
    }

    __device__ __forceinline__ void add(u32 word) {
        mix(word);
        state = rotated(state, 13) * 5 + 0xe6546b64u;
    }

    __device__ __forceinline__ u32 finish(u32 len) {
        state ^= len;
        state = (state ^ state >> 16) * 0x85ebca6bu;
        state = (state ^ state >> 13) * 0xc2b2ae35u;
        return state ^ state >> 16;
    }
};

__device__ __forceinline__ u32 hash_long(u64 value) {
    Murmur murmur;
    murmur.add(u32(value));
    murmur.add(u32(value >> 32));
    return murmur.finish(8);
}

// With a `step` of -1 it reads backwards from `start`.
__device__ u32 hash_bytes(u64 values, u64 start, u64 len, i64 step) {
    Murmur murmur;
    u32 word = 0;
    for (u64 index = 0; index < len; index++) {
        word |= u32(at<u8>(values, start + index * step)) << index % 4 * 8;
        if (index % 4 == 3) {
            murmur.add(word);
            word = 0;
        }
    }
    murmur.mix(word);
    return murmur.finish(u32(len));
}

__device__ __forceinline__ u64 unsigned_at(u64 values, u64 row, u64 width) {
    return width == 8   ? at<u64>(values, row)
           : width == 4 ? at<u32>(values, row)
           : width == 2 ? at<u16>(values, row)
                        : at<u8>(values, row);
}

// A positive `scale` multiplies. A negative one divides, and rounds down.
__device__ __forceinline__ u64 scaled(u64 bits, u64 width, i64 scale) {
    u32 spare = 64 - 8 * u32(width);
    i64 value = i64(bits << spare) >> spare;
    return scale > 0 ? u64(value) * u64(scale) : u64(value / -scale - (value % -scale < 0));
}

// The bits of the same number as a double, with one zero and one NaN.
__device__ u64 as_double(u64 bits, u64 width) {
    u32 fraction_bits = width == 8 ? 52 : width == 4 ? 23 : 10;
    u32 exponent_bits = 8 * u32(width) - 1 - fraction_bits;
    u64 one = 1ull << fraction_bits, fraction = bits & (one - 1);
    i64 top = (1 << exponent_bits) - 1, exponent = bits >> fraction_bits & top;
    u64 sign = bits >> (8 * width - 1) << 63;
    if (exponent == top) return fraction ? 0x7ff8ull << 48 : sign | 0x7ffull << 52;
    if (exponent == 0 && fraction == 0) return 0;
    if (width == 8) return bits;
    if (exponent == 0) {
        for (exponent = 1; fraction < one; exponent--) fraction *= 2;
        fraction -= one;
    }
    return sign | u64(exponent - top / 2 + 1023) << 52 | fraction << (52 - fraction_bits);
}

// The shortest big-endian two's complement.
__device__ u32 hash_decimal(u64 values, u64 row, u64 width) {
    u64 start = row * width, last = start + width - 1;
    while (last > start && at<u8>(values, last) == (at<u8>(values, last - 1) >> 7) * 0xff) last--;
    return hash_bytes(values, last, last - start + 1, -1);
}

extern "C" __global__ void hash(u64 hashes, u64 rows, u64 is_first, u64 form, u64 width, u64 scale,
                                u64 values, u64 offsets, u64 validity) {
    u64 row = u64(blockIdx.x) * THREADS + threadIdx.x;
    if (row >= rows) return;
    u32 own = 0;
    switch (validity && !bit_at(validity, row) ? u64(NOTHING) : form) {
    case BIT: own = hash_long(bit_at(values, row)); break;
    case SIGNED: own = hash_long(scaled(unsigned_at(values, row, width), width, scale)); break;
    case UNSIGNED: own = hash_long(unsigned_at(values, row, width)); break;
    case FLOAT: own = hash_long(as_double(unsigned_at(values, row, width), width)); break;
    case DECIMAL: own = hash_decimal(values, row, width); break;
    case BYTES: own = hash_bytes(values, row * width, width, 1); break;
    case STRING:
        u64 start = at<u64>(offsets, row);
        own = hash_bytes(values, start, at<u64>(offsets, row + 1) - start, 1);
    }
    at<u32>(hashes, row) = is_first ? own : 31 * at<u32>(hashes, row) + own;
}

// Some consecutive partitions, which the kernels number from 0.
struct Window {
    u32 partitions, first, width;

    __device__ __forceinline__ Window(u64 partitions, u64 first)
        : partitions(u32(partitions)), first(u32(first)), width(partitions < WINDOW ? u32(partitions) : WINDOW) {}

    // A partition is its own bucket, so a sort passes partitions in place of hashes.
    __device__ __forceinline__ u32 bucket(u64 hashes, u64 row) const {
        u32 own = (at<u32>(hashes, row) & 0x7fffffff) % partitions - first;
        return own < width ? own : NONE;
    }
};

__device__ __forceinline__ u32 length_at(u64 offsets, u64 row) {
    return u32(at<u64>(offsets, row + 1) - at<u64>(offsets, row));
}

// Writes `counts[partition][tile]`: the rows, or with `offsets` their bytes.
extern "C" __global__ void histogram(u64 hashes, u64 rows, u64 partitions, u64 offsets, u64 counts, u64 first) {
    __shared__ u32 sums[WINDOW];
    Window window(partitions, first);
    for (u32 partition = threadIdx.x; partition < window.width; partition += THREADS) sums[partition] = 0;
    __syncthreads();
    for (u32 turn = 0; turn < EACH; turn++) {
        u64 row = u64(blockIdx.x) * TILE + turn * THREADS + threadIdx.x;
        u32 partition = row < rows ? window.bucket(hashes, row) : NONE;
        if (partition != NONE) atomicAdd(&sums[partition], offsets ? length_at(offsets, row) : 1);
    }
    __syncthreads();
    for (u32 partition = threadIdx.x; partition < window.width; partition += THREADS) {
        at<u32>(counts, u64(partition) * gridDim.x + blockIdx.x) = sums[partition];
    }
}

// The sum of the values of the block's earlier threads. All its threads must call this.
__device__ u32 sum_before(u32 value, u32& total) {
    __shared__ u32 sums[WARPS];
    u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32, sum = value;
    for (u32 distance = 1; distance < 32; distance *= 2) {
        u32 other = __shfl_up_sync(ALL_LANES, sum, distance);
        if (lane >= distance) sum += other;
    }
    // An earlier call may still be reading.
    __syncthreads();
    if (lane == 31) sums[warp] = sum;
    __syncthreads();
    total = 0;
    for (u32 other = 0; other < WARPS; other++) {
        if (other == warp) sum += total;
        total += sums[other];
    }
    return sum - value;
}

// Each block replaces one row of `tiles` counts by the sums before them.
extern "C" __global__ void prefix_sum(u64 counts, u64 tiles, u64 totals) {
    u32 carry = 0;
    for (u64 first = 0; first < tiles; first += THREADS) {
        u64 tile = first + threadIdx.x, index = blockIdx.x * tiles + tile;
        u32 total, before = sum_before(tile < tiles ? at<u32>(counts, index) : 0, total);
        if (tile < tiles) at<u32>(counts, index) = carry + before;
        carry += total;
    }
    if (threadIdx.x == 0) at<u32>(totals, blockIdx.x) = carry;
}

// Each warp takes one run: an address, a word, and how often to repeat it.
extern "C" __global__ void fill(u64 runs, u64 count) {
    u64 run = u64(blockIdx.x) * WARPS + threadIdx.x / 32;
    if (run >= count) return;
    u64 address = at<u64>(runs, 3 * run), word = at<u64>(runs, 3 * run + 1);
    for (u64 index = threadIdx.x % 32; index < at<u64>(runs, 3 * run + 2); index += 32) {
        at<u64>(address, index) = word;
    }
}

// What a block knows of its tile. A place is a row's position once the tile is sorted by partition.
struct Tile {
    // Holds each warp's counts, and after them one column at a time.
    u64 scratch[TILE];
    u16 row_at[TILE];
    u16 partition_at[TILE];
    u16 first_place[WINDOW];
};

// A thread's own places. Neighbouring threads have neighbouring ones, so their writes coalesce.
struct Places {
    u64 first_row;
    u32 rows;
    // How many of the tile's rows are in the window.
    u32 count;
    u32 row[EACH];
    u32 partition[EACH];
    // The row's position in its shard.
    u32 rank[EACH];
};

// A counting sort, which is stable: each warp ranks its own run of rows, 32 at a time. It gives the
// number of places.
__device__ __forceinline__ u32 sort_tile(Tile& tile, u64 hashes, u64 first_row, u32 rows, Window window) {
    u32 partitions = window.width;
    u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32, own_row = warp * 32 * EACH + lane;
    u16* counts = reinterpret_cast<u16*>(tile.scratch);
    u16* own_counts = counts + warp * partitions;
    u32 partition[EACH], rank[EACH];
    for (u32 index = threadIdx.x; index < WARPS * partitions; index += THREADS) counts[index] = 0;
#pragma unroll
    for (u32 turn = 0; turn < EACH; turn++) {
        u32 row = own_row + turn * 32;
        partition[turn] = row < rows ? window.bucket(hashes, first_row + row) : NONE;
    }
    __syncthreads();
#pragma unroll
    for (u32 turn = 0; turn < EACH; turn++) {
        u32 peers = __match_any_sync(ALL_LANES, partition[turn]), earlier = peers & ((1u << lane) - 1);
        bool is_row = partition[turn] != NONE;
        rank[turn] = (is_row ? own_counts[partition[turn]] : 0) + __popc(earlier);
        __syncwarp();
        if (is_row && !earlier) own_counts[partition[turn]] += __popc(peers);
        __syncwarp();
    }
    __syncthreads();
    u32 share = (partitions + THREADS - 1) / THREADS, sum = 0, total;
    u32 from = threadIdx.x * share, to = from + share < partitions ? from + share : partitions;
    for (u32 own = from; own < to; own++) {
        tile.first_place[own] = sum;
        for (u32 other = 0; other < WARPS; other++) {
            u32 count = counts[other * partitions + own];
            counts[other * partitions + own] = sum - tile.first_place[own];
            sum += count;
        }
    }
    u32 before = sum_before(sum, total);
    for (u32 own = from; own < to; own++) tile.first_place[own] += before;
    __syncthreads();
#pragma unroll
    for (u32 turn = 0; turn < EACH; turn++) {
        if (partition[turn] == NONE) continue;
        u32 place = tile.first_place[partition[turn]] + own_counts[partition[turn]] + rank[turn];
        tile.row_at[place] = own_row + turn * 32;
        tile.partition_at[place] = partition[turn];
    }
    __syncthreads();
    return total;
}

// Values are read in row order and written in place order. A wide one takes several `units`.
template <typename T>
__device__ __forceinline__ void move_fixed(Tile& tile, const Places& own, u64 values, u64 units, u64 targets) {
    T* staged = reinterpret_cast<T*>(tile.scratch);
    for (u64 unit = 0; unit < units; unit++) {
        T loaded[EACH];
#pragma unroll
        for (u32 turn = 0; turn < EACH; turn++) {
            u32 row = turn * THREADS + threadIdx.x;
            loaded[turn] = row < own.rows ? at<T>(values, (own.first_row + row) * units + unit) : 0;
        }
        __syncthreads();
#pragma unroll
        for (u32 turn = 0; turn < EACH; turn++) staged[turn * THREADS + threadIdx.x] = loaded[turn];
        __syncthreads();
#pragma unroll
        for (u32 turn = 0; turn < EACH; turn++) {
            if (own.partition[turn] == NONE) continue;
            u64 target = at<u64>(targets, own.partition[turn]);
            at<T>(target, own.rank[turn] * units + unit) = staged[own.row[turn]];
        }
    }
}

// A warp's places in one partition are a run, whose bits its first lane writes. `fill` has cleared them.
__device__ __forceinline__ void move_bits(const Places& own, u64 bitmap, u64 targets) {
    u32 lane = threadIdx.x % 32;
#pragma unroll
    for (u32 turn = 0; turn < EACH; turn++) {
        bool is_set = own.partition[turn] != NONE && bit_at(bitmap, own.first_row + own.row[turn]);
        u32 peers = __match_any_sync(ALL_LANES, own.partition[turn]);
        u32 run = (__ballot_sync(ALL_LANES, is_set) & peers) >> lane;
        if (!run || peers & ((1u << lane) - 1)) continue;
        u64 target = at<u64>(targets, own.partition[turn]), bits = u64(run) << own.rank[turn] % 32;
        atomicOr(&at<u32>(target, own.rank[turn] / 32), u32(bits));
        if (bits >> 32) atomicOr(&at<u32>(target, own.rank[turn] / 32 + 1), u32(bits >> 32));
    }
}

template <typename T>
__device__ __forceinline__ void move_lengths(const Places& own, u64 offsets, u64 targets) {
#pragma unroll
    for (u32 turn = 0; turn < EACH; turn++) {
        if (own.partition[turn] == NONE) continue;
        at<T>(at<u64>(targets, own.partition[turn]), own.rank[turn]) =
            length_at(offsets, own.first_row + own.row[turn]);
    }
}

// Several lanes share each string, and more of them the longer the tile's strings are.
__device__ __forceinline__ void move_data(Tile& tile, const Places& own, u64 values, u64 offsets,
                                          u64 starts, u64 targets) {
    u32* bytes_before = reinterpret_cast<u32*>(tile.scratch);
    u32 first = threadIdx.x * EACH, len[EACH], sum = 0, total;
#pragma unroll
    for (u32 turn = 0; turn < EACH; turn++) {
        bool is_row = first + turn < own.count;
        len[turn] = is_row ? length_at(offsets, own.first_row + tile.row_at[first + turn]) : 0;
        sum += len[turn];
    }
    u32 before = sum_before(sum, total);
#pragma unroll
    for (u32 turn = 0; turn < EACH; turn++) {
        bytes_before[first + turn] = before;
        before += len[turn];
    }
    if (threadIdx.x == 0) bytes_before[TILE] = total;
    __syncthreads();
    u32 mean = total / own.count, lanes = mean > 64 ? 32 : mean > 16 ? 8 : mean > 4 ? 4 : 1;
    for (u32 place = threadIdx.x / lanes; place < own.count; place += THREADS / lanes) {
        u32 partition = tile.partition_at[place], bytes = bytes_before[place + 1] - bytes_before[place];
        u64 from = at<u64>(offsets, own.first_row + tile.row_at[place]);
        u64 to = at<u64>(targets, partition) + at<u32>(starts, u64(partition) * gridDim.x + blockIdx.x) +
                 (bytes_before[place] - bytes_before[tile.first_place[partition]]);
        for (u64 index = threadIdx.x % lanes; index < bytes; index += lanes) {
            at<u8>(to, index) = at<u8>(values, from + index);
        }
    }
}

// A section is four words: its kind, its width (for data, the address of its starts), its values and
// its offsets. `targets[section][partition]` is where it begins in each shard.
extern "C" __global__ void __launch_bounds__(THREADS)
    scatter(u64 hashes, u64 rows, u64 partitions, u64 starts, u64 sections, u64 count, u64 targets, u64 first) {
    __shared__ Tile tile;
    Places own;
    own.first_row = u64(blockIdx.x) * TILE;
    own.rows = rows - own.first_row < TILE ? u32(rows - own.first_row) : TILE;
    own.count = sort_tile(tile, hashes, own.first_row, own.rows, Window(partitions, first));
    if (own.count == 0) return;
    targets += 8 * first;
#pragma unroll
    for (u32 turn = 0; turn < EACH; turn++) {
        u32 place = turn * THREADS + threadIdx.x;
        own.partition[turn] = NONE;
        own.row[turn] = own.rank[turn] = 0;
        if (place >= own.count) continue;
        u32 partition = own.partition[turn] = tile.partition_at[place];
        own.row[turn] = tile.row_at[place];
        own.rank[turn] = at<u32>(starts, u64(partition) * gridDim.x + blockIdx.x) + place -
                         tile.first_place[partition];
    }
    for (u64 section = 0; section < count; section++, targets += 8 * partitions) {
        u64 kind = at<u64>(sections, 4 * section), width = at<u64>(sections, 4 * section + 1);
        u64 values = at<u64>(sections, 4 * section + 2), offsets = at<u64>(sections, 4 * section + 3);
        if (kind == BITS) move_bits(own, values, targets);
        else if (kind == DATA) move_data(tile, own, values, offsets, width, targets);
        else if (kind == LENGTHS && width == 1) move_lengths<u8>(own, offsets, targets);
        else if (kind == LENGTHS) move_lengths<u32>(own, offsets, targets);
        else if (width % 8 == 0) move_fixed<u64>(tile, own, values, width / 8, targets);
        else if (width % 4 == 0) move_fixed<u32>(tile, own, values, width / 4, targets);
        else if (width % 2 == 0) move_fixed<u16>(tile, own, values, width / 2, targets);
        else move_fixed<u8>(tile, own, values, width, targets);
    }
}

template <typename T> __device__ __forceinline__ void copy_as(u64 from, u64 to, u32 len) {
    u32 units = len / sizeof(T);
    // All loads come first: the compiler would not start one before an earlier store has ended.
    for (u32 first = threadIdx.x; first < units; first += TILE) {
        T loaded[EACH];
#pragma unroll
        for (u32 turn = 0; turn < EACH; turn++) {
            loaded[turn] = first + turn * THREADS < units ? at<T>(from, first + turn * THREADS) : 0;
        }
#pragma unroll
        for (u32 turn = 0; turn < EACH; turn++) {
            if (first + turn * THREADS < units) at<T>(to, first + turn * THREADS) = loaded[turn];
        }
    }
}

// Each block takes three words: where to read, where to write, and how many bytes.
extern "C" __global__ void copy(u64 copies) {
    u64 own = 3 * u64(blockIdx.x), from = at<u64>(copies, own), to = at<u64>(copies, own + 1);
    u32 len = u32(at<u64>(copies, own + 2)), all = u32(from | to) | len;
    if (all % 8 == 0) copy_as<u64>(from, to, len);
    else if (all % 4 == 0) copy_as<u32>(from, to, len);
    else if (all % 2 == 0) copy_as<u16>(from, to, len);
    else copy_as<u8>(from, to, len);
}

// Writes the sum of a hash of each row, for each tile. A column is two words: its values, and their
// width. `digest.rs` has the same hash.
extern "C" __global__ void digest(u64 columns, u64 count, u64 rows, u64 sums) {
    u32 sum = 0, total;
    for (u32 turn = 0; turn < EACH; turn++) {
        u64 row = u64(blockIdx.x) * TILE + turn * THREADS + threadIdx.x, state = 1;
        if (row >= rows) continue;
        for (u64 column = 0; column < count; column++) {
            state ^= unsigned_at(at<u64>(columns, 2 * column), row, at<u64>(columns, 2 * column + 1));
            state = (state ^ state >> 31) * 0x9e3779b97f4a7c15ull;
            state = (state ^ state >> 29) * 0xbf58476d1ce4e5b9ull;
        }
        sum += u32(state >> 32);
    }
    sum_before(sum, total);
    if (threadIdx.x == 0) at<u32>(sums, blockIdx.x) = total;
}
