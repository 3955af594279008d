#!/usr/bin/env bash
# toolgate's side of `secret`, `ssh` and `sign` inside a sandbox. What it does depends on the name
# that it is run by. It holds no credential: it asks the call's proxy, which judges each request.

here=${0%/*}
PATH=${PATH//"$here":/}

# ask PATH KEY BODY: sets `status` and `answer`, and succeeds if the status is 200.
ask() {
  local LC_ALL=C proxy line
  exec {proxy}<>/dev/tcp/@PROXY@ || exit 255
  printf 'POST /%s HTTP/1.0\r\nKey: %s\r\nContent-Length: %d\r\n\r\n%s' "$1" "$2" "${#3}" "$3" >&"$proxy"
  IFS=' ' read -r _ status _ <&"$proxy"
  while read -r line <&"$proxy" && [[ $line != $'\r' ]]; do :; done
  IFS= read -r -d '' answer <&"$proxy"
  exec {proxy}>&-
  [[ $status == 200 ]]
}

fail() {
  printf '%s' "$answer" >&2
  exit 255
}

# sign FORMAT KEY: signs its input. Returns 1, having left it in `object`, if the key is not the user's.
sign() {
  IFS= read -r -d '' object
  ask "sign/$1" "$2" "$object" || [[ $status == 404 ]] || fail
  [[ $status == 200 ]]
}

case ${0##*/} in
askpass)
  ask askpass '' "$1" && printf '%s\n' "$answer"
  ;;
gpg | gpgsm)
  program=${0##*/} format=openpgp
  [[ $program == gpg ]] || format=x509
  [[ $2 == -bsau && -z $GNUPGHOME ]] || exec "$program" "$@"
  sign "$format" "$3" || { printf '%s' "$object" | "$program" "$@"; exit; }
  printf '%s' "$answer"
  echo '[GNUPG:] SIG_CREATED ' >&2
  ;;
ssh-keygen)
  file=${*: -1}
  [[ ${*:1:5} == '-Y sign -n git -f' ]] || exec ssh-keygen "$@"
  sign ssh "$6" <"$file" || exec ssh-keygen "$@"
  printf '%s' "$answer" >"$file.sig"
  ;;
scp | sftp)
  exec "${0##*/}" -S "$here/ssh" "$@"
  ;;
ssh)
  host='' port=''
  # The user's own configuration and keys cannot be read here, so toolgate is left to use them.
  options=() key=
  while getopts :B:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w: option; do
    case $option:$OPTARG in
    F:*) ;;
    i:*/.ssh/*) key=${OPTARG##*/.ssh/} ;;
    [?:]:*) options+=("-$OPTARG") ;;
    *) options+=("-$option" "$OPTARG") ;;
    esac
  done
  shift $((OPTIND - 1))
  # ssh itself says where the arguments lead. The probe sets port 1, to tell when they name none.
  while read -r name value; do
    case $name in
    host | hostname) host=${host:-$value} ;;
    port) port=$value ;;
    esac
  done < <(ssh -G -F "$here/../probe" "${options[@]}" "$@" 2>/dev/null </dev/null)
  [[ $port ]] || exec ssh -F none "${options[@]}" "$@"
  ask ssh "$key" "$host $port" || fail
  exec ssh -F "$answer" -o IdentitiesOnly=no "${options[@]}" "$@"
  ;;
esac
