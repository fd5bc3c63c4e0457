"""The largest inputs that tensortide accepts."""

MAX_RANK = 512
MAX_ORDER = 12
MAX_IDS_PER_MODE = 200_000_000
MAX_EMPTY_TIME_ROWS = 1_000_000
MAX_EVENTS_PER_WINDOW = 200_000_000
# Sums of squares and of products over a full window stay inside float32's range.
MAX_MAGNITUDE = 1e15
MAX_ID_BYTES = 1024
MAX_MESSAGE_BYTES = 16 * 2**20
MAX_ARROW_ROWS = 1_000_000
MAX_ARROW_BYTES = 256 * 2**20
MAX_KEY_BYTES = 2048
MAX_EXPLODED_BYTES = 256 * 2**20
MAX_LINE_BYTES = 16 * 2**20
MAX_JSON_DOCUMENT_BYTES = 2**30
# A compressed file may unpack to the larger of these two.
MAX_PACKING_RATIO = 200
UNCHECKED_UNPACKED_BYTES = 128 * 2**20
FILE_MEMORY_BYTES = 256 * 2**20
