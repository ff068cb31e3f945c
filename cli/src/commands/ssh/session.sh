# shellcheck shell=sh
# Begins each shell, command or sftp session, after the lines that export the job's environment.

cd "$ROTA_SSH_FOLDER" || exit
set -- "${SSH_ORIGINAL_COMMAND-}"
unset ROTA_SSH_FOLDER SSH_ORIGINAL_COMMAND

# VS Code connects to a shell without a terminal, and may join a server of its own that it finds.
case ${SSH_TTY-}$1 in '' | sh | bash)
  pgrep -u "$(id -u)" -f '[.]vscode-server.*/server-main[.]js' 2>/dev/null | while read -r pid; do
    if ! tr '\0' '\n' <"/proc/$pid/environ" | grep -qxF "ROTA_RUN=$ROTA_RUN"; then
      echo "rota: a VS Code server (process $pid) runs outside this job, and VS Code may use it; end it, and connect again" >&2
    fi
  done
  ;;
esac

# sshd has started this through the user's shell, which has read .bashrc. Below the top level, bash
# does not read it again for a command. A login shell would lose the job's PATH to /etc/profile.
export SHLVL=1
if [ -n "$1" ]; then
  exec "$SHELL" -c "$1"
fi
exec "$SHELL"
