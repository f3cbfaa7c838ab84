"""Package installs: hundreds of routine lines, a conflict or a failed build, and a closing line."""

from interceptors.digests.log import LogHandler
from interceptors.digests.roles import LineRole

PIP = {
    LineRole.NOISE: [
        r"(?:Collecting|Downloading|Using cached|Requirement already|Obtaining dependency) ",
        r"(?:Found|Skipping) link",
        r"(?:copying|creating|adding|writing|reading|removing|running) \S",
        r"━|\[notice\]|note: This error originates",
        r".*: (?:started|finished with status 'done')$",
    ],
    LineRole.ERROR: [
        r"\S++ \S++ requires .*(?:but you have|which is not installed)",
        r"The conflict is caused by",
    ],
    LineRole.DETAIL: [r"\S++ \S++ depends on ", r"The user requested "],
}
NPM = {  # and yarn and pnpm
    LineRole.NOISE: [
        r"npm (?:http|timing|sill|verb|notice)",
        r"Progress: resolved|info Visit",
        r"npm (?:error|ERR!) A complete log",
    ],
    LineRole.BLANK: [r"npm (?:error|ERR!|warn|WARN)(?: E[A-Z]++)?\W*+$"],
    LineRole.GOOD_SUMMARY: [r"(?:added|removed|changed) \d++ packages?|up to date|found 0 vulnerabilities"],
    LineRole.WARNING: [r"\d++ (?:\w++ severity )?vulnerabilit"],
}
APT = {
    LineRole.NOISE: [
        r"(?:Get|Hit|Ign):\d",
        r"(?:Selecting previously|Preparing to unpack|Unpacking|Setting up|Processing triggers) ",
        r"\(Reading database|update-alternatives:|debconf:",
    ],
    LineRole.ERROR: [r"Err:\d", r".* Depends: .* but "],
}

HANDLERS = (
    LogHandler("pip", ["Collecting ", "Requirement already satisfied", "Installing collected"], PIP),
    LogHandler("npm", ["npm ", "yarn ", "pnpm "], NPM),
    LogHandler("apt", ["Reading package lists"], APT),
)
