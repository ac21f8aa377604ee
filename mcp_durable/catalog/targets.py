"""Telling, in an entry's values, where a call goes (its target) from on whose authority (its credentials).

`credentials.py` is generous, because blanking a harmless value costs nothing. This module is strict: taking a
database's name for a credential would let an approved call run against another database. So a value counts toward
the target unless it is plainly a credential, or plainly belongs to the login or the window that started us.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

# Inherited variables that differ between two windows, logins or restarts of one setup, by who sets them.
_SESSION_VARIABLES = {
    "shells": r"""_ __\w+ PATH (MAN|INFO|F|PSMODULE)PATH PWD OLDPWD SHELL SHLVL USER USERNAME LOGNAME MAIL HOSTNAME
        TMPDIR TMP TEMP LANG LANGUAGE LC_\w+ PS[0-4] PROMPT(_COMMAND)? HIST(FILE|SIZE|CONTROL) ZDOTDIR USER_ZDOTDIR
        EDITOR VISUAL BROWSER (GIT_|GH_)?PAGER GIT_EDITOR LESS(OPEN|CLOSE)? LS_?COLORS MOTD_SHOWN BASH_FUNC_.*
        (STARSHIP|ATUIN|POSH|_?P9K|MCFLY|DIRENV|SUDO)_\w+ SHELL_(PID|SESSION_\w+)""",
    "terminals": r"""TERM(_PROGRAM\w*|_SESSION_ID|_FEATURES|CAP|INFO\w*)? COLOR(TERM|FGBG)? (NO|FORCE)_COLOR
        COLUMNS LINES (GPG_)?TTY WINDOW(ID|PATH)? STY
        TMUX(_\w+)? ZELLIJ(_\w+)? WT_(SESSION|PROFILE_ID) Q(TERM_SESSION_ID|_TERM) VTE_VERSION TILIX_ID
        (ITERM|KITTY|WEZTERM|ALACRITTY|GHOSTTY|KONSOLE|TERMINATOR)_\w+ WARP_(SESSION|TERMINAL|CLIENT|IS)_\w+""",
    "logins": r"""SSH_(AUTH_SOCK|AGENT_PID|CLIENT|CONNECTION|TTY|ASKPASS\w*) GPG_AGENT_INFO KRB5CCNAME
        (WAYLAND_)?DISPLAY (X|ICE)AUTHORITY SESSION_MANAGER SESSIONNAME CLIENTNAME DBUS_\w+ DESKTOP_\w+ GDMSESSION
        XDG_(SESSION_\w+|RUNTIME_DIR|SEAT\w*|VTNR|ACTIVATION_TOKEN|CURRENT_DESKTOP|MENU_PREFIX|(DATA|CONFIG)_DIRS)
        (GNOME|GIO|GJS|GTK|GDK|KDE|QT|XPC|HYPRLAND)_\w+ (SWAY|I3)SOCK WSL(_INTEROP|ENV) EFC_\d+\w*
        SECURITYSESSIONID LAUNCHINSTANCEID COMMAND_MODE MALLOCNANOZONE OSLOGRATELIMIT APPDIR APPIMAGE ARGV0 OWD""",
    # Windows keeps each drive's current folder in a variable such as `=C:`. npm's shims leave their own behind.
    "Windows": r"""=.* LOGONSERVER USERDOMAIN_ROAMINGPROFILE FPS_BROWSER_\w+ PATHEXT COMSPEC NUMBER_OF_PROCESSORS
        PROCESSOR_\w+ PSEXECUTIONPOLICYPREFERENCE POWERSHELL_\w+ CONEMU\w+ ANSICON\w* MSYS(TEM\w*)? MINGW_\w+
        EXEPATH ORIGINAL_(PATH|TEMP|TMP) PLINK_PROTOCOL CHOCOLATEYLASTPATHUPDATE DP0 _PROG NODE_EXE
        NP[MX]_(CLI|PREFIX\w*)_JS""",
    "systemd": r"""INVOCATION_ID JOURNAL_STREAM SYSTEMD_EXEC_PID MAINPID MANAGERPID\w* NOTIFY_SOCKET
        LISTEN_(PID\w*|FDS|FDNAMES) WATCHDOG_(PID|USEC) MEMORY_PRESSURE_\w+""",
    "Kubernetes": r"(MY_|K8S_)?(POD_(NAME|IPS?|UID)|NODE_(NAME|IP)|HOST_IP)",
    "editors": r"""(VSCODE|ELECTRON|CHROME_CRASHPAD|ZED)_\w+ CHROME_DESKTOP ORIGINAL_XDG_CURRENT_DESKTOP GIT_ASKPASS
        APPLICATION_INSIGHTS_NO_\w+ REMOTE_CONTAINERS\w* CURSOR_(?!API_)\w+ NVIM(_LISTEN_ADDRESS)? INSIDE_EMACS""",
    "agents": r"""AI_AGENT CLAUDECODE CLAUDE_(PID|ENV_FILE|SESSION_ID) CLAUDE_CODE_(?!OAUTH_|USE_)\w+
        NODEFAULTCURRENTDIRECTORYINEXEPATH CODEX_(THREAD_ID|SESSION_ID|SANDBOX\w*|MANAGED_\w+)
        GEMINI_CLI(_IDE_\w+|_NO_RELAUNCH)? OPENCODE(_PID)?
        MCP_(TOOL_)?TIMEOUT MAX_MCP_OUTPUT_TOKENS ENABLE_TOOL_SEARCH""",
    # These say how the program was found, as PATH does. npm's registry says where it publishes, so that counts.
    "npx, uv and version managers": r"""NPM_(?!CONFIG_REGISTRY$)(CONFIG|PACKAGE|LIFECYCLE)_\w+ NPM_COMMAND
        NPM_(NODE_)?EXECPATH NODE INIT_CWD UV UV_(RUN_RECURSION_DEPTH|INTERNAL_\w+) VIRTUAL_ENV\w*
        CONDA_(PREFIX\w*|SHLVL|DEFAULT_ENV|PROMPT_MODIFIER) (NVM|FNM|PYENV|COREPACK)_\w+""",
    "test runners and tracing": r"PYTEST_\w+ TRACE(PARENT|STATE)",
    "ourselves": r"MCP_DURABLE_\w+",
}
_SESSION_VARIABLE = "|".join(" ".join(_SESSION_VARIABLES.values()).split())

# The end of a name that says "credential". A bare KEY does not: PROJECT_KEY says where a call goes.
_CREDENTIAL_WORD = (
    r"(?:token|secret|passw(?:or)?d|passphrase|credentials?|cookies?|authorization|bearer|jwt|signature"
    r"|(?:api|access|secret|private|license|subscription|auth|signing|master|role|account)[_-]?key(?:[_-]?id)?"
    r"|(?<![a-z])(?:pass|pwd|pw|pat|auth|sig))"
)
_CREDENTIAL_NAME = rf"(?i).*{_CREDENTIAL_WORD}"
_KEY_NAME = r"(?i)(?:.*[_-])?key"
_RANDOM = r"(?=.*\d)(?=.*[A-Za-z])(?=.*[A-Za-z\d]{16})[\w+=.-]{20,}"
_ISSUED = r"(?=.*\d)(?:(?:sk|rk|gh[pousr]|github_pat|glpat|xox[a-z]|ntn|hf|whsec)[-_]|AKIA|AIza|eyJ)[\w.-]{16,}"
# Under a credential's name, these still say where or how: a switch, a URL, a file, or a structure.
_NO_CREDENTIAL = (
    r"(?is)true|false|yes|no|on|off|none|[01]|.*://.*|.*[/\\].*\.\w{2,5}|/[a-z]+/[a-z_/-]+"
    r"|[a-z]:[/\\].*|\s*[{\[].*|.*\b(?:host|server|dbname|database)=.*"
)

# Each finds a credential inside a longer text, as the group `value`.
_PASSWORD_IN_URL = r"://[^\s/@:]*+:(?P<value>[^\s/?#;,\"]*)@"
_TOKEN_AS_USER = rf"://(?P<value>{_ISSUED})(?=[:@])"
_ASSIGNED = (
    rf"""(?i){_CREDENTIAL_WORD}(?:=|":\s*|:\s+|:(?=Bearer|Basic))["']?+"""
    r"""(?P<value>(?:(?:Bearer|Basic|Token) )?[^\s"';&,]++)"""
)
_AFTER_FLAG = rf"""(?i)(?<!\S)--?[\w-]*?{_CREDENTIAL_WORD} ++["']?+(?P<value>[^\s"'-][^\s"';&]*+)"""
_KEY_IN_QUERY = rf"[?&]key=(?P<value>{_RANDOM})"


def _is_credential(name: str, value: str) -> bool:
    if re.fullmatch(_ISSUED, value):
        return True
    if re.fullmatch(_KEY_NAME, name) and re.fullmatch(_RANDOM, value):
        return True
    return bool(re.fullmatch(_CREDENTIAL_NAME, name)) and not re.fullmatch(_NO_CREDENTIAL, value)


def is_of_session(name: str) -> bool:
    return bool(re.fullmatch(_SESSION_VARIABLE, name.upper()))


def lasting_variables(given: Mapping[str, str], ours: Mapping[str, str], *, inherits: bool) -> dict[str, str]:
    """The variables that a server is given, less those that belong to this login or window.

    One that an entry spells out is meant, whatever its name. One that it only passes on from `ours` is not.
    """
    lasting = {}
    for name, value in given.items():
        passed_on = inherits or (bool(ours.get(name)) and ours[name] in value)
        if not (passed_on and is_of_session(name)):
            lasting[name] = value
    return lasting


@dataclass
class Separator:
    """Gives values back without their credentials, and keeps what it took out. Nothing is in both, or in neither."""

    credentials: list[tuple[str, str]] = field(default_factory=list)
    """Each with the name or place that it had."""

    def text(self, place: str, text: str) -> str:
        """A URL, a connection string, a header line, a script or JSON."""

        def take(found: re.Match[str]) -> str:
            before, after = text[found.start() : found.start("value")], text[found.end("value") : found.end()]
            if not before.startswith("://") and re.fullmatch(_NO_CREDENTIAL, found["value"]):
                return found[0]
            self.credentials.append((place, found["value"]))
            return before + after

        for pattern in (_PASSWORD_IN_URL, _TOKEN_AS_USER, _ASSIGNED, _AFTER_FLAG, _KEY_IN_QUERY):
            text = re.sub(pattern, take, text)
        return text

    def named(self, values: Mapping[str, str]) -> dict[str, str]:
        """Variables or headers. A credential goes with its name, so gaining one leaves the target as it was."""
        kept = {}
        for name, value in sorted(values.items()):
            if _is_credential(name, value):
                self.credentials.append((name, value))
            else:
                kept[name] = self.text(name, value)
        return kept

    def command(self, words: tuple[str, ...]) -> list[str]:
        kept = []
        for before, word in zip(("", *words), words, strict=False):
            follows_flag = before.startswith("-") and "=" not in before and not word.startswith("-")
            if _is_credential(before if follows_flag else "", word):
                self.credentials.append(("argument", word))
                kept.append("")
            else:
                kept.append(self.text("argument", word))
        return kept


def has_credential(name: str, value: str) -> bool:
    separator = Separator()
    separator.named({name: value})
    return bool(separator.credentials)
