# shellcheck shell=bash
# The part of the test bed behind TESTBED_DRIVE: a real file server, and the kernel's own clients.
#
# The host "files" exports DIR with NFS 4.2 or with Samba. Each other host mounts these folders for
# itself, so it has a cache of its own. The options are the defaults.
#
#   DIR/shared/drive    on every host
#   ~/project           on the laptop
#   DIR/home            on the cluster, with NFS only
#
# Outside the hosts, those paths show the server's own files. The bed must run inside ./uml, whose
# kernel has both clients.

DRIVE_PASSWORD=testbed

start_drive() {
    local u
    [[ $DRIVE == nfs || $DRIVE == cifs ]] || die "TESTBED_DRIVE can be nfs or cifs"
    [[ -n ${TESTBED_UML_TREE:-} ]] || die "TESTBED_DRIVE needs another kernel; put ${SELF%/*}/uml before the command"
    install -d -m 777 "$DIR/shared/drive"
    for u in "${!UIDS[@]}"; do
        install -d -o "${UIDS[$u]}" -g "${UIDS[$u]}" "$DIR/hosts/laptop/home/$u/project"
    done
    write_host files
    ln -s "$TESTBED_UML_TREE" "$DIR/hosts/files/tree"
    start_host files
    await "the file server" grep -q serving "$DIR/log/files.log"
}

# The servers are those of Debian 13.
serve_drive() {
    local tree folder file
    tree=$(readlink "$DIR/hosts/files/tree")
    for folder in /proc /dev /run /tmp; do mount --rbind $folder "$tree$folder"; done
    mkdir -p "$tree$DIR"
    mount --bind "$DIR" "$tree$DIR"
    for file in passwd group hosts; do
        touch "$tree/etc/$file"
        cat "$tree/etc/$file" "/etc/$file" >"/run/$file"
        mount --bind "/run/$file" "$tree/etc/$file"
    done
    "serve_$DRIVE" "$tree"
    echo serving
}

serve_nfs() {
    # The hosts share a kernel, and so are one client to the server. It would never recall one host's
    # delegation for another's write, and the first would keep the old content for good.
    echo 0 >/proc/sys/fs/leases-enable
    mount -t nfsd nfsd "$1/proc/fs/nfsd"
    echo "$DIR 127.0.0.1(rw,sync,no_root_squash,no_subtree_check,fsid=0)" >"$1/etc/exports"
    mkdir /run/rpcbind
    chroot "$1" rpcbind
    # It tells the server that no client has locks to reclaim, so that files can be opened at once.
    mkdir /run/rpc_pipefs
    mount -t rpc_pipefs rpc_pipefs "$1/run/rpc_pipefs"
    chroot "$1" nfsdcld --pipefsdir=/run/rpc_pipefs
    chroot "$1" exportfs -r
    chroot "$1" rpc.mountd
    chroot "$1" rpc.nfsd --host 127.0.0.1 --grace-time 10 8
}

serve_cifs() {
    local u
    cat >"$1/etc/samba/smb.conf" <<END
[global]
interfaces = 127.0.0.1
bind interfaces only = yes
smb ports = 445
load printers = no
# Without extended attributes it has no symbolic links, like all releases before 4.22.
ea support = no
store dos attributes = no
[drive]
path = $DIR/shared/drive
read only = no
create mask = 0666
force create mode = 0666
force directory mode = 0777
[laptop]
path = $DIR/hosts/laptop/home
read only = no
END
    for u in "${!UIDS[@]}"; do
        printf '%s\n' $DRIVE_PASSWORD $DRIVE_PASSWORD | chroot "$1" smbpasswd -s -a "$u"
    done
    chroot "$1" smbd --foreground --no-process-group --debug-stdout </dev/null &
    await smbd bash -c ': </dev/tcp/127.0.0.1/445'
}

mount_nfs() { # mount_nfs FOLDER PLACE
    mount -i -t nfs4 -o "vers=4.2,addr=127.0.0.1,clientaddr=127.0.0.1,nosharecache${NFS_OPTIONS:+,$NFS_OPTIONS}" \
        "127.0.0.1:${1#"$DIR"}" "$2"
}

mount_cifs() { # mount_cifs SHARE PLACE USER OPTIONS
    mount -i -t cifs -o "ip=127.0.0.1,nosharesock,username=$3,password=$DRIVE_PASSWORD,$4" "//127.0.0.1/$1" "$2"
}

mount_drive() { # mount_drive HOST
    local u
    case $DRIVE in
        nfs)
            mount_nfs "$DIR/shared/drive" "$DIR/shared/drive"
            ! in_cluster "$1" || mount_nfs "$DIR/home" "$DIR/home" ;;
        # As labs mount theirs: with one account, and open to all users.
        cifs) mount_cifs drive "$DIR/shared/drive" alice file_mode=0777,dir_mode=0777,noperm ;;
    esac
    [[ $1 == laptop ]] || return 0
    for u in "${!UIDS[@]}"; do
        case $DRIVE in
            nfs) mount_nfs "$DIR/hosts/laptop/home/$u/project" "$DIR/home/$u/project" ;;
            cifs) mount_cifs "laptop/$u/project" "$DIR/home/$u/project" "$u" "uid=${UIDS[$u]},gid=${UIDS[$u]}" ;;
        esac
    done
}
