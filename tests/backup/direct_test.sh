#!/usr/bin/env bash
# Direct clients that stay attached while snapshots are taken and deleted.
set -euo pipefail
# shellcheck source=backup.sh
source "$(dirname "$0")/backup.sh"
begin 64
client=
stop_servers() { [[ -z $client ]] || kill -KILL "$client"; }

# ask COMMANDS has the client, a shell, run them, and prints the one line that they print.
ask() {
  local answer
  echo "$1" >&"$to_client"
  read -r -t 60 -u "$from_client" answer || die "the client has not answered '$1'"
  echo "$answer"
}

check_in() {
  mkdir -p "$1"/tree/sub
  printf '%-9000s\n' old >"$1"/tree/sub/file
  (cd "$1"/tree && touch {1..600})
  mkfifo "$scratch"/{in,out}
  pmfusectl run --eager -- bash <"$scratch/in" >"$scratch/out" 2>&1 &
  client=$!
  exec {to_client}>"$scratch/in" {from_client}<"$scratch/out"
  rm "$scratch"/{in,out}

  # It has written to the page in place, and has cached that the snapshot's name is missing.
  ask "exec 3<>$1/tree/sub/file; printf one >&3; test -e $1/shot; echo" >/dev/null
  expect_in "the client's mappings" "$(</proc/"$client"/maps)" "$pool"
  quietly pmfusectl snapshot "$1"/tree "$1"/shot
  expect_equal "what the client reads in the snapshot" \
    "$(ask "printf two >&3; exec 4<$1/shot/sub/file; read -r word <$1/shot/sub/file; echo \$word")" one
  expect_equal "the source" "$(head -c 6 "$1"/tree/sub/file)" onetwo

  pmfusectl snapshot delete "$1"/shot
  expect_equal "what the client has after the deletion" \
    "$(ask "read -r word <&4; test -e $1/shot/sub/file; echo \$? \$word")" "1 one"
  exec {to_client}>&- {from_client}<&-
  wait "$client"
  client=
}

check_in "$mnt/plain"
pmfusectl coffer create --direct direct
check_in "$mnt/direct"
pmfusectl coffer delete --force direct
finish
