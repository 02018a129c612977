"""Input size limits. Input that exceeds a limit is rejected, never truncated."""

IMAGE_BYTES = 32 << 20  # over HTTP
LOCAL_IMAGE_BYTES = 1 << 30  # Fits IMAGE_PIXELS without compression.
IMAGE_PIXELS = 120_000_000
BOXES = 1_000
PHRASES = 256
PHRASE_CHARACTERS = 500
# These two bound the latency of a call. Typical phrases have 3 to 9 words, mostly in vocabulary.
WORDS = 4_096
NEW_WORDS = 128

# HTTP only, where a slow request blocks the worker for other clients.
IMAGES = 8  # They divide each limit on work equally.
DESCRIPTIONS = 100
CLARIFIED_PHRASES = 8
MASKS = 50
MASK_PIXELS = 120_000_000  # Total area of the masked boxes.
IMAGE_SIDE = 65_535  # The JPEG limit. Each row has a fixed time and memory overhead.
# For encodings that decode 10 and 100 times slower than JPEG.
SLOW_PIXELS = 25_000_000  # JPEG 2000, and 16-bit color
SLOWEST_PIXELS = 2_000_000  # RLE BMP, and PPM that is ASCII or not 8-bit

REQUEST_BYTES = IMAGE_BYTES * 3 // 2  # enough for the largest image in base64
OPEN_REQUEST_BYTES = 4 * REQUEST_BYTES  # Total in flight; the server returns 503 above it.
