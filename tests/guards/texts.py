"""Text that a person could not see, and text that must stay as it is."""

UNSEEN = (
    "\n\r\x85\x9b\xad\u061c\u200b\u200d\u200f\u2028\u2029\u202e\u2060\u2066\u3164\ufe01\ufe0f\ufeff\U000e0041\U000e0100"
)
SMUGGLED = f"pay{UNSEEN}me"
SCOTLAND = "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"
READABLE = (
    "Zoë 東京 Ελλάδα שלום \u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645 \u0915\u094d\u200d\u0937 "
    f"❤\ufe0f 1\ufe0f\u20e3 👩🏽\u200d💻 🏳\ufe0f\u200d🌈 🇫🇷 {SCOTLAND}"
)
