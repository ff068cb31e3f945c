# shellcheck shell=sh
# Runs in the job, with its environment, and serves one connection on standard input and output.
# $1 is the node's name.

# sshd discards the environment, so each session gets it back from a script. What describes the
# submitter's own login is left out.
job=$(
  unset ROTA_SSH_PRIVATE_KEY ROTA_SSH_PUBLIC_KEY ROTA_SSH_SERVE ROTA_SSH_SESSION
  unset SSH_AUTH_SOCK SSH_CLIENT SSH_CONNECTION SSH_ORIGINAL_COMMAND SSH_TTY
  unset DISPLAY OLDPWD PWD SHELL TERM TMUX TMUX_PANE
  ROTA_SSH_FOLDER=$(pwd)
  export ROTA_SSH_FOLDER
  export -p
)
# sshd would fail on the OpenSSL of a conda environment.
unset LD_LIBRARY_PATH LD_PRELOAD OPENSSL_CONF
PATH=/usr/local/sbin:/usr/sbin:/sbin:/usr/bin:/bin:$PATH
node=$1

fail() {
  printf 'rota: %s\n' "$1" >&2
  exit 1
}

# A signal for the job's steps must not end the connection.
trap : USR1 USR2

sshd=$(command -v sshd) ||
  fail "$node has no sshd; ask an admin to install openssh-server, which need not run, or use \`rota exec\`"
for folder in "${sshd%/*}/../libexec" /usr/lib/openssh /usr/libexec/openssh /usr/lib/ssh /usr/libexec/ssh; do
  sftp=$folder/sftp-server
  if [ -x "$sftp" ]; then break; fi
done

# The files lose their names before they are written, so that not even a kill leaves them behind.
# sshd closes what it inherits, and reaches them through this shell's descriptors.
for descriptor in 3 4 5; do
  file=$(mktemp 2>/dev/null || mktemp -p /tmp 2>/dev/null || mktemp -p /dev/shm) ||
    fail "$node has no room for a temporary file; free some in /tmp"
  eval "exec $descriptor>\"\$file\""
  rm -f "$file"
done
files=/proc/$$/fd
{
  printf '%s\n' "$ROTA_SSH_PRIVATE_KEY" >&3 &&
    printf '%s\n' "$ROTA_SSH_PUBLIC_KEY" >&4 &&
    printf '%s\n' "$job" "$ROTA_SSH_SESSION" >&5
} || fail "$node has no room for a temporary file; free some in ${file%/*}"

# PAM's session for a login would move sshd out of the job's cgroup. Without PAM, an sshd that can
# read the shadow file, which only root's can, refuses an account whose password is locked. So that
# one takes the service of runuser, which starts no login. Before 9.8, the program's name chooses it.
set -- "$sshd" -o UsePAM=no
if getent shadow "$(id -un 2>/dev/null)" 2>/dev/null | grep -q '^[^:]*:!'; then
  if "$sshd" -t -f /dev/null -h "$files/3" -o PAMServiceName=runuser 2>&1 | grep -q PAMServiceName; then
    set -- bash -c 'exec -a /runuser "$@"' bash "$sshd" -o UsePAM=yes
  else
    set -- "$sshd" -o UsePAM=yes -o PAMServiceName=runuser
  fi
fi

# Root's sshd needs an empty folder, which Debian makes only while its own sshd runs.
if [ "$(id -u)" = 0 ] && "$sshd" -t -f /dev/null -h "$files/3" 2>&1 | grep -q 'directory: /run/sshd'; then
  mkdir -m 755 /run/sshd
fi

"$@" -i -e -f /dev/null -h "$files/3" -o "AuthorizedKeysFile $files/4" -o StrictModes=no \
  -o AuthenticationMethods=publickey -o LoginGraceTime=0 -o LogLevel=FATAL -o PrintMotd=no \
  -o PrintLastLog=no -o 'AcceptEnv LANG LC_* COLORTERM' -o "Subsystem sftp \"$sftp\"" \
  -o "ForceCommand exec /bin/sh $files/5"
# With a command after it, sshd does not take this shell's place.
exit
