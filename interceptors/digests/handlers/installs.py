"""Package installs: hundreds of routine lines, a conflict or a failed build, and a closing line."""

from interceptors.digests.handlers.base import LogHandler
from interceptors.digests.roles import Role, Rules

PIP = Rules(
    {
        Role.NOISE: [
            r"(?:Collecting|Downloading|Using cached|Requirement already|Obtaining dependency) ",
            r"(?:Found|Skipping) link",
            r"(?:copying|creating|adding|writing|reading|removing|running) \S",
            r"━|\[notice\]|note: This error originates",
            r".*: (?:started|finished with status 'done')$",
        ],
        Role.ERROR: [
            r"\S++ \S++ requires .*(?:but you have|which is not installed)",
            r"The conflict is caused by",
        ],
        Role.DETAIL: [r"\S++ \S++ depends on ", r"The user requested "],
    }
)
NPM = Rules(  # and yarn and pnpm
    {
        Role.NOISE: [
            r"npm (?:http|timing|sill|verb|notice)",
            r"Progress: resolved|info Visit",
            r"npm (?:error|ERR!) A complete log",
        ],
        Role.BLANK: [r"npm (?:error|ERR!|warn|WARN)(?: E[A-Z]++)?\W*+$"],
        Role.GOOD_SUMMARY: [r"(?:added|removed|changed) \d++ packages?|up to date|found 0 vulnerabilities"],
        Role.WARNING: [r"\d++ (?:\w++ severity )?vulnerabilit"],
    }
)
APT = Rules(
    {
        Role.NOISE: [
            r"(?:Get|Hit|Ign):\d",
            r"(?:Selecting previously|Preparing to unpack|Unpacking|Setting up|Processing triggers) ",
            r"\(Reading database|update-alternatives:|debconf:",
        ],
        Role.ERROR: [r"Err:\d", r".* Depends: .* but "],
    }
)

HANDLERS = (
    LogHandler("pip", ["Collecting ", "Requirement already satisfied", "Installing collected"], PIP),
    LogHandler("npm", ["npm ", "yarn ", "pnpm "], NPM),
    LogHandler("apt", ["Reading package lists"], APT),
)
