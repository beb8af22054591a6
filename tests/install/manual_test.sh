#!/usr/bin/env bash
# Every installed program has --help and --version, a man page that names each of its flags and
# mount options, and bash completion that offers them.
source "$(dirname "$0")/../support/script.sh"
command -v scdoc >/dev/null || skip "scdoc is not installed"
make_scratch
install_build "$scratch"
PATH=$scratch/bin:$scratch/sbin:$PATH
# shellcheck source=../../packaging/completion.bash
source "$scratch/share/bash-completion/completions/pmfuse"

# What the shell would offer for the last word.
completions() {
  COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMPREPLY=()
  _pmfuse "$1"
  echo " ${COMPREPLY[*]} "
}

# expect_documented PROGRAM WORD...
expect_documented() {
  local page word
  page=$(sed 's/\\f[BIRP]//g; s/\\-/-/g; s/\\&//g' "$scratch"/share/man/man?/"$1".?)
  for word in "${@:2}"; do
    grep -qE -- "(^|[^-[:alnum:]_])$word(\$|[^-[:alnum:]_])" <<<"$page" ||
      die "the man page of $1 does not name $word"
  done
}

# check_command PROGRAM [COMMAND]
check_command() {
  local flags
  expect_in "$* --help" "$("$@" --help)" "Usage: $*"
  expect_equal "$* --version" "$("$@" --version)" "$1 $PMFUSE_VERSION"
  read -ra flags < <(completions "$@" -)
  expect_in "the completion of $*" "${flags[*]}" --help
  expect_documented "$1" "${flags[@]}" "${@:2}"
}

programs=$(find "$scratch"/{bin,sbin} -type f -printf '%f\n' | LC_ALL=C sort | xargs)
expect_equal "the programs" "$programs" \
  "fsck.pmfuse mkfs.pmfuse mount.pmfuse pmfuse pmfuse-bench pmfusectl umount.pmfuse"
for program in $programs; do check_command "$program"; done

read -ra commands < <(completions pmfusectl '')
expect_in "pmfusectl's commands" "${commands[*]}" "stats sync"
for command in "${commands[@]}"; do check_command pmfusectl "$command"; done
read -ra commands < <(completions pmfusectl coffer '')
expect_equal "the coffer commands" "${commands[*]}" "create adopt list set check delete dissolve"
for command in "${commands[@]}"; do check_command pmfusectl coffer "$command"; done

read -ra options < <(completions pmfuse -o '')
expect_documented pmfuse "${options[@]%=}"
expect_equal "completing a second option" "$(completions pmfuse -o ro,persist_)" \
  " ro,persist_interval= "
expect_equal "completing a flag" "$(completions mkfs.pmfuse --fo)" " --force "
expect_equal "completing a flag with no short form" "$(completions pmfusectl stats --js)" " --json "

# Versions of CLI11 differ in how they would lay these out.
expect_in "a flag in --help" "$(mkfs.pmfuse --help)" $'\n  -f,-F,--force               Erase'
expect_in "a table in --help" "$(pmfuse --help)" $'\n  cache=MODE              writethrough'
