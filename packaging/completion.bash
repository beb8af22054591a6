# Bash completion for pmfuse's programs. It reads their --help, so it cannot fall out of step.
# shellcheck shell=bash

# Prints the first words of the indented lines under each heading that matches a pattern.
_pmfuse_listed_under() {
  awk -v heading="$1" '/^[^ ]/ { inside = $0 ~ heading } inside && /^  [a-z]/ { print $1 }'
}

_pmfuse() {
  local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
  local program=("${COMP_WORDS[0]/#\~/$HOME}") done_part='' choices
  if [[ ${1##*/} == pmfusectl ]] && ((COMP_CWORD > 1)); then program+=("${COMP_WORDS[1]}"); fi
  if [[ ${program[1]-} == coffer ]] && ((COMP_CWORD > 2)); then program+=("${COMP_WORDS[2]}"); fi

  if [[ $word == -* ]]; then
    choices=$("${program[@]}" --help 2>/dev/null | grep -oE -- '^  -[-,[:alnum:]]+' | tr , ' ')
  elif [[ ${program[1]-} == coffer && $previous == --mode ]]; then
    choices='async sync'
  elif [[ $previous == --checksums ]]; then
    choices='on off'
  elif [[ ${program[1]-} == snapshot && $COMP_CWORD == 2 ]]; then
    choices='list delete' # If neither fits, the shell completes a path.
    [[ -n $word ]] || return 0
  elif [[ ${1##*/} == pmfusectl && ($COMP_CWORD == 1 || ${program[*]:1} == coffer) ]]; then
    choices=$("${program[@]}" --help 2>/dev/null | _pmfuse_listed_under '^Commands')
  elif [[ (${1##*/} == pmfuse || ${program[1]-} == crashtest) && $previous == -o ]]; then
    done_part=${word%"${word##*,}"}
    choices=$("${program[0]%ctl}" --help 2>/dev/null | _pmfuse_listed_under '[Oo]ptions' |
      sed 's/=.*/=/' | tr , ' ')
    compopt -o nospace 2>/dev/null || true
  else
    return 0 # A path, which the shell completes.
  fi
  mapfile -t COMPREPLY < <(compgen -P "$done_part" -W "$choices" -- "${word##*,}")
}

complete -o default -F _pmfuse pmfuse mkfs.pmfuse fsck.pmfuse pmfusectl pmfuse-bench
