//! The table layer's limits, each with its reason.
//!
//! Piece, batch and row group sizes decide the names of shards and the bytes of outputs. They must
//! depend on the job's plan alone, never on the worker that does the work.

/// Each partition is a file.
pub const MAX_PARTITIONS: u32 = 1 << 20;
/// By default, a part holds about this much decoded input, or less.
pub(crate) const PART_BYTES: u64 = 128 << 20;
/// Row groups are joined into pieces of about this decoded size: small enough to share out evenly.
pub(crate) const PIECE_BYTES: u64 = 32 << 20;
/// A batch of this size keeps each column in cache while it is scattered.
pub(crate) const MIN_BATCH_BYTES: u64 = 4 << 20;
/// Without bins, a batch grows with the partitions, so that its shards are about this large.
pub(crate) const SHARD_BYTES: u64 = 8 << 10;
/// A reader gives no more at once. A larger batch is joined from several reads.
pub(crate) const MAX_READ_BYTES: u64 = 16 << 20;
/// Up to this many partitions, each is a bin: small shards cost less than dividing a bin would.
pub(crate) const MAX_UNBINNED_PARTITIONS: u32 = 256;
/// Fewer bins would give nothing to workers that join in mid-job, and a loss would cost more parts.
pub(crate) const MIN_BINS: u64 = 64;
/// With a bin to spare, a thread that is quick does not wait long for one that is slow.
pub(crate) const BINS_PER_THREAD: u64 = 2;
/// A batch has this much for each bin, so that a shard is worth a message and a read from disk.
pub(crate) const BIN_SHARD_BYTES: u64 = 128 << 10;
/// A split holds several batches, so each gets at most this fraction of its thread's memory...
pub(crate) const BATCHES_IN_THREAD_MEMORY: u64 = 32;
/// ...unless it takes more to give each worker a bin. Then this fraction of the worker's is the limit.
pub(crate) const BATCHES_IN_WORKER_MEMORY: u64 = 64;
/// The items of a batch's lists fit 32-bit offsets.
pub(crate) const MAX_BATCH_BYTES: u64 = 256 << 20;
/// Pieces are joined up to this many batches, since each piece costs a seal for every owner.
pub(crate) const BATCHES_PER_PIECE: u64 = 4;
/// But not so far that a thread gets fewer than this many pieces.
pub(crate) const PIECES_PER_THREAD: u64 = 8;
/// A bin that does not fit in memory is divided in steps whose blocks are about this large.
pub(crate) const DIVIDED_BLOCK_BYTES: usize = 32 << 10;
/// Bounds a read whose rows are tiny.
pub(crate) const MAX_BATCH_ROWS: u64 = 1 << 20;
/// Shards are joined into batches of about this size for the next step.
pub(crate) const GATHER_BYTES: usize = 2 << 20;
/// A shard with this many rows, and [`LONE_SHARD_BYTES`], is not worth a copy to join it with others.
pub(crate) const LONE_SHARD_ROWS: u32 = 512;
/// See [`LONE_SHARD_ROWS`].
pub(crate) const LONE_SHARD_BYTES: usize = 32 << 10;
/// Nor is one that has this much for each of its arrays, however few its rows.
pub(crate) const LONE_ARRAY_BYTES: usize = 16 << 10;
/// A shard has one byte for each code.
pub(crate) const MAX_CODES: usize = 256;
/// A shard's dictionary has no longer entry, which bounds how much the shard can expand.
pub(crate) const MAX_CODED_BYTES: usize = 64;
/// A batch with fewer rows gains nothing from codes.
pub(crate) const MIN_CODED_ROWS: usize = 1024;
/// With this many samples for each partition of a sort, parts are within about 10% of each other.
pub(crate) const SAMPLES_PER_PARTITION: u64 = 1024;
/// One task holds all of a sort's samples.
pub(crate) const MAX_SAMPLES: u64 = 1 << 21;
/// A sampled key is cut to this length. That cannot misplace a row; it only coarsens the boundaries.
pub(crate) const MAX_RANK_BYTES: usize = 1024;
/// The largest decoded side that a merge broadcasts. Every worker holds it, with an index.
pub(crate) const MAX_BROADCAST_BYTES: u64 = 64 << 20;
/// A merge of bucketed inputs may read them this many times over. Beyond that, an exchange is quicker.
pub(crate) const MAX_BUCKET_READS: f64 = 3.0;
/// Up to this many rows in a random order are dealt to parts evenly. Beyond that, chance does as well.
pub(crate) const MAX_EVENLY_DEALT_ROWS: u64 = 1 << 20;
/// A sender looks for duplicates among this many rows of a batch...
pub(crate) const DUPLICATE_TRIAL_ROWS: usize = 8192;
/// ...and drops those of the whole batch if one in this many is one.
pub(crate) const DUPLICATES_ONE_IN: usize = 8;
/// That is 270 years by day, or 11 by hour. More are most often a column of ids, chosen by mistake.
pub(crate) const MAX_FOLDERS: usize = 100_000;
/// The planner counts the folders of this many rows...
pub(crate) const FOLDER_SAMPLE_ROWS: usize = 1 << 19;
/// ...from this many pieces.
pub(crate) const FOLDER_SAMPLE_PIECES: usize = 16;
/// With fewer partitions, a few large folders would often fall to one task.
pub(crate) const MIN_LAKE_PARTITIONS: u32 = 64;
/// The longest name that common file systems allow.
pub(crate) const MAX_NAME_BYTES: usize = 255;
/// A smaller file would be mostly its footer.
pub(crate) const MIN_FILE_BYTES: u64 = 4 << 10;
/// Rows are added to a file of a size in steps of this fraction of that, and one row.
pub(crate) const STEPS_PER_FILE: u64 = 32;
/// A task that writes files of a size gets about this many times that of decoded input. It takes some
/// files to spread what is left over.
pub(crate) const INPUT_PER_FILE_SIZE: u64 = 16;
/// Files that are still far from the size after this many stages have rows or keys that are too large.
pub(crate) const MAX_RECUT_STAGES: u32 = 4;
/// Above this level, zstd's tables take up to [`ZSTD_TABLES_BYTES`].
pub(crate) const MAX_LIGHT_ZSTD_LEVEL: i32 = 6;
/// For pages of a few megabytes.
pub(crate) const ZSTD_TABLES_BYTES: usize = 36 << 20;
/// By default, an output row group ends at this many rows, or at [`ROW_GROUP_BYTES`].
pub(crate) const ROW_GROUP_ROWS: usize = 1 << 19;
/// A writer holds one encoded row group in memory.
pub(crate) const ROW_GROUP_BYTES: usize = 32 << 20;
/// The rows that a writer is encoding are held this many times: as they came, joined, and as pages.
pub(crate) const GROUP_COPIES: usize = 3;
/// A writer's row group, and the rows that it is encoding.
pub const WRITER_BYTES: usize = ROW_GROUP_BYTES + GROUP_COPIES * GATHER_BYTES;
/// The batches on their way through a sort or a join.
pub const STREAM_BYTES: usize = 4 * GATHER_BYTES;
/// A page and a dictionary, as most writers size them.
pub(crate) const COLUMN_READER_BYTES: u64 = 3 << 19;
/// A page holds at least about this much, so that a wide table's pages are not mostly headers.
pub(crate) const MIN_PAGE_BYTES: usize = 4 << 10;
/// The most memory that one sort or index takes. Its rows and list items then fit 32-bit numbers.
pub(crate) const MAX_CHUNK_BYTES: usize = 4 << 30;
/// Blocks are sized so that this many sorted runs merge in one pass.
pub(crate) const RUNS_AT_ONCE: usize = 64;
/// A smaller block costs more to keep track of than to read.
pub(crate) const MIN_BLOCK_BYTES: usize = 16 << 10;
/// A join that does not fit is spread over at most this many buckets, so that blocks stay large.
pub(crate) const MAX_BUCKETS: usize = 128;
/// A join reads its whole indexed side for each row of a hot key. A key is hot if it has at least one
/// of this many rows, so that is at most this many times the size of what it writes.
pub(crate) const HOT_KEY_ONE_IN: u64 = 10;
/// Hot keys are looked for in this many blocks, and this many rows of each.
pub(crate) const HOT_KEY_SAMPLE: usize = 32;
/// Text is read in chunks of whole rows, of about this size.
pub(crate) const TEXT_CHUNK_BYTES: usize = 2 << 20;
/// A client reads up to this much of an input's text itself. That takes less time than a job would.
pub(crate) const CLIENT_TEXT_BYTES: u64 = 32 << 20;
/// A smaller text file is scanned whole, since its head alone is a good part of it.
pub(crate) const MIN_CUT_FILE_BYTES: u64 = 8 << 20;
/// So much text is one task's work. Decoded, it is about a piece.
pub(crate) const STRETCH_BYTES: u64 = 24 << 20;
/// The sample at the start of a large text file.
pub(crate) const FIRST_SAMPLE_BYTES: u64 = 256 << 10;
/// And that at the start of each later stretch.
pub(crate) const CUT_SAMPLE_BYTES: u64 = 32 << 10;
/// A worker's scan holds a chunk as bytes and as text, and what it has found.
#[doc(hidden)]
pub const SCAN_BYTES: usize = 32 << 20;
/// So it leaves a file with more bad rows than this to the client.
pub(crate) const MAX_SCANNED_BAD_ROWS: usize = 50_000;
/// A row of text is held whole. A longer one is most often a quote that is never closed.
pub(crate) const MAX_ROW_BYTES: usize = 64 << 20;
/// Every shard and every row group describes every column.
pub(crate) const MAX_COLUMNS: usize = 50_000;
/// JSON objects with more keys than this, few of which each one has, are a map and no struct.
pub(crate) const MAX_SPARSE_MEMBERS: usize = 200;
/// So are objects whose struct would have more fields than this, at all depths.
pub(crate) const MAX_STRUCT_FIELDS: usize = 10_000;
/// The plan lists each bad row. More than this are a sign of a wrong flag.
pub(crate) const MAX_BAD_ROWS: usize = 1_000_000;
/// An xz file names the memory that it takes to unpack. `xz -9` asks for 65 MiB.
pub(crate) const MAX_XZ_KIB: u32 = 256 << 10;
/// Readers and writers recurse once for each level.
pub(crate) const MAX_NESTING: usize = 32;
/// A footer is decoded before its nesting can be checked.
pub(crate) const PLANNER_STACK_BYTES: usize = 256 << 20;
/// No codec gives more than this many bytes for one.
pub(crate) const MAX_EXPANSION: u64 = 1 << 15;
/// Every row group of an output repeats a column's categories.
pub(crate) const MAX_CATEGORY_BYTES: usize = 512 << 10;
/// An explanation samples this many pieces.
pub(crate) const EXPLAINED_PIECES: usize = 32;
/// And this many rows of each.
pub(crate) const EXPLAINED_ROWS: usize = 8192;
/// A merge's rows are estimated from this many keys of each side, and from more if it seems to blow up.
pub(crate) const ESTIMATE_ROWS: [u64; 2] = [1 << 16, 1 << 20];
/// Those are read in batches of this size, so that little is decoded in vain.
pub(crate) const ESTIMATE_BATCH_BYTES: u64 = 1 << 20;
/// A merge blows up if it gives this many times the rows of both its inputs.
pub(crate) const BLOW_UP_FACTOR: u64 = 10;
/// And at least this many: fewer harm nobody.
pub(crate) const BLOW_UP_ROWS: u64 = 1_000_000;
/// What a reader of a sample may hold. A worker takes samples too, beside its tasks.
pub(crate) const SAMPLE_READER_BYTES: u64 = 24 << 20;
/// Folders deeper than this are taken for a loop of links.
pub(crate) const MAX_FOLDER_DEPTH: usize = 32;
/// Odd rows that are no further than this from the end of a text file may be its footer.
pub(crate) const MAX_FOOTER_LINES: usize = 10;

/// What a reader of Parquet plans to hold of pages and dictionaries. It takes more if there is any to
/// spare, and otherwise goes by way of a temporary file.
pub(crate) const READER_BYTES: u64 = 16 << 20;
/// A row is held this many times at once: by a reader, its batch and its shard, or by a shard and a
/// writer's buffers.
pub(crate) const ROW_COPIES: u64 = 4;
/// About what Arrow takes for each column of a batch, besides the values.
pub(crate) const ARRAY_BYTES: usize = 256;
/// An assemble and its writer take about this many times that for each column.
pub(crate) const ARRAYS_AT_ONCE: usize = 16;
/// Cutting a batch may take this much for the headers of its shards.
pub(crate) const SHARD_HEADERS_BYTES: usize = 8 << 20;
/// Where a footer does not give the size of strings, about this many of a file's row groups are sampled.
pub(crate) const SAMPLED_ROW_GROUPS: u64 = 8;

/// One step has this many requests to an object store under way, or this many files open.
pub(crate) const REQUESTS_AT_ONCE: usize = 32;
/// One connection brings this much in about the time that it takes to answer at all.
pub(crate) const REQUEST_BYTES: u64 = 2 << 20;
/// A gap of up to this size between two ranges costs less than another request.
pub(crate) const JOINED_GAP_BYTES: u64 = 128 << 10;
/// A reader of a remote file holds this much that is on its way, unless it is lent more.
pub(crate) const FETCH_WINDOW_BYTES: u64 = 8 << 20;
/// Small pieces are fetched together, up to about this size.
pub(crate) const FETCHED_GROUP_BYTES: u64 = 8 << 20;
/// Of a remote file's footer, or of the headers and dictionaries that a planner reads, this much is held.
pub(crate) const MAX_FETCHED_HEADS_BYTES: u64 = 4 << 20;
/// A planner's sample is most often within this much of the start of each column.
pub(crate) const SAMPLED_START_BYTES: u64 = 256 << 10;
/// A listing is held whole, and each page has up to 1,000 keys.
pub(crate) const MAX_LISTED_PAGES: usize = 10_000;
/// S3's limit for each part of an upload but its last.
pub(crate) const MIN_UPLOAD_PART_BYTES: usize = 5 << 20;
/// S3's limit.
pub(crate) const MAX_UPLOAD_PARTS: usize = 10_000;
