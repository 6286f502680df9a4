//! All that an init process is told, and all that it reports.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::{Component, Path, PathBuf};

use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};

use crate::any_path;
pub use crate::any_path::AnyPath;
use crate::quotas::Quotas;

/// The first argument that makes our binary an init process. With a second, it logs to stderr.
pub const INIT_FLAG: &str = "--container-init";
/// The port of the shell's proxy inside a container. No client is given a port so high.
pub const SHELL_PORT: u16 = 61_080;
pub const BASH_PATHS: [&str; 3] = ["/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash"];
pub const HOST_NAME: &str = "sandbox";
/// The address of the agent's container. Those of the trial's other services follow it.
pub const MAIN_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);
pub const MAX_SERVICES: u8 = 32;
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);
pub const TUN_DEVICE: &str = "/dev/net/tun";
/// Where an image's programs write to the container's log, as they do under Docker.
pub const LOG_FILE: &str = "/proc/1/fd/1";
/// The most that is kept of a container's log, and of what one of a task's own commands prints.
pub const MAX_OUTPUT_BYTES: usize = 8 << 20;
pub const MAX_FILE_BYTES: u64 = 8 << 30;

/// The host's ids that stand behind an image's users and groups, from 1 to `count`. Its root is the
/// user who runs the shell.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct IdRange {
    pub first_uid: u32,
    pub first_gid: u32,
    pub count: u32,
}

impl IdRange {
    /// The host's ids for an owner in the image. An id past the range becomes that of `nobody`.
    pub fn on_host(self, uid: u32, gid: u32) -> (u32, u32) {
        let shift = |id, own, first| match self.nearest(id) {
            0 => own,
            id => first + (id - 1),
        };
        (
            shift(uid, geteuid().as_raw(), self.first_uid),
            shift(gid, getegid().as_raw(), self.first_gid),
        )
    }

    pub fn nearest(self, id: u32) -> u32 {
        const NOBODY: u32 = 65_534;
        if id > self.count { NOBODY } else { id }
    }

    /// Whether either of these ids of the host's is in the range.
    pub fn holds(self, uid: u32, gid: u32) -> bool {
        uid.wrapping_sub(self.first_uid) < self.count
            || gid.wrapping_sub(self.first_gid) < self.count
    }
}

/// The first message. The answer is a `Result<Ready, Fault>`.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub confinement: Confinement,
    pub quotas: Quotas<u64>,
    /// Where a persistent shell may write down its variables.
    pub state_folder: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub enum Confinement {
    None,
    Landlock(Access),
    Namespaces(Box<Layout>),
}

/// What commands may touch of the host.
#[derive(Clone, Serialize, Deserialize)]
pub struct Access {
    pub system: Vec<PathBuf>,
    /// The folders in which only the names may be read.
    pub list: Vec<PathBuf>,
    #[serde(with = "any_path::list")]
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub network: bool,
    /// What checks may read and write as well, if there will be any.
    pub checks_folder: Option<PathBuf>,
}

/// The machine that commands see in place of the host.
#[derive(Serialize, Deserialize)]
pub struct Layout {
    /// The image's files. Without them, the root holds only what is listed here, and is read-only.
    pub image: Option<ImageFiles>,
    /// The folder that shows through the workspace, until it is changed.
    pub beneath_workspace: Option<HostPath>,
    pub workdir: PathBuf,
    /// Outer ones first.
    pub mounts: Vec<Mount>,
    /// The places that hold an agent program's mounts. No command can move one, and checks see none.
    pub program_places: Vec<PathBuf>,
    pub files: Vec<(PathBuf, String)>,
    /// `None` if it is in another container's.
    pub network: Option<Network>,
    pub host_name: String,
    pub writes: Writes,
    /// The memory that programs are told of, if not the machine's.
    pub shown_memory: Option<u64>,
    pub user: User,
    /// Other phases may follow the first, so the init process holds on to the rights that they take.
    pub has_phases: bool,
}

impl Layout {
    pub fn write_grants(&self) -> Vec<PathBuf> {
        let writable = self
            .mounts
            .iter()
            .filter(|it| matches!(it.source, Source::Writable(_)));
        writable.map(|it| it.target.clone()).collect()
    }
}

/// Where all that a container writes outside its grants and volumes goes.
#[derive(Serialize, Deserialize)]
pub struct Writes {
    /// An empty folder of the host. Without one, they go to a tmpfs.
    pub folder: Option<PathBuf>,
    /// The size of that tmpfs, or else of `/dev/shm`.
    pub memory_bytes: u64,
    /// The size of each of the checks' private folders, which are always in memory.
    pub private_bytes: u64,
    /// The sum of the disk quotas of the trial's other containers.
    pub bytes_of_others: u64,
}

#[derive(Serialize, Deserialize)]
pub struct ImageFiles {
    /// Folders of the host, the topmost first.
    pub layers: Vec<PathBuf>,
    pub labels: Labels,
    /// Whether the shell wants [`Descriptor::Image`].
    pub is_compared: bool,
}

/// The paths are from the image's root, and pass through no link.
pub type Labels = Vec<(AnyPath, Label)>;

/// What an image says of a path, and the cache cannot store on the file itself.
#[derive(Clone, Serialize, Deserialize)]
pub enum Label {
    /// A folder with this mode, in place of whatever is there.
    Folder(u32),
    /// A folder's user and group.
    Owner(u32, u32),
    /// A folder's mode, which would keep even its owner from emptying it.
    Mode(u32),
    /// A program's `security.capability` attribute.
    Capabilities(Vec<u8>),
}

/// A stretch of a run in which all commands have the same rights.
#[derive(Serialize, Deserialize)]
pub struct Phase {
    pub user: User,
    /// The processes of other phases can look into none of its own.
    pub is_checking: bool,
    /// Empty folders that only this phase sees. Only checks under namespaces have any.
    pub private: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize, Debug, PartialEq)]
pub struct HostPath {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    /// What is not shown, relative to `path`.
    #[serde(with = "any_path::list")]
    pub hidden: Vec<PathBuf>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum SystemEntry {
    /// The host's file or folder of the same name, read-only.
    Shared,
    Link(PathBuf),
}

#[derive(Serialize, Deserialize)]
pub struct Mount {
    #[serde(with = "any_path")]
    pub target: PathBuf,
    pub source: Source,
}

#[derive(Serialize, Deserialize)]
pub enum Source {
    System(SystemEntry),
    Readable(HostPath),
    Writable(HostPath),
    /// A new folder with this mode.
    Empty(u32),
    /// A read-only folder with these files.
    Files(Vec<(PathBuf, String)>),
    Workspace,
    Volume(Volume),
}

/// A folder or a file of the trial's own, which its containers may share.
#[derive(Clone, Serialize, Deserialize, Debug, PartialEq)]
pub struct Volume {
    pub path: PathBuf,
    pub is_read_only: bool,
    /// Whether the shell wants [`Descriptor::Beneath`], to fill it with what the image has there.
    pub is_seeded: bool,
}

/// A container's own network, which always has a loopback.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Network {
    pub uplink: Uplink,
    /// Whether an HTTP proxy of the shell's listens on the loopback.
    pub has_proxy: bool,
    pub address: Ipv4Addr,
    /// Whether the shell wants [`Descriptor::Netlink`], to link it to other containers.
    pub has_peers: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Uplink {
    /// `eth0`, whose packets the shell reads.
    Tun,
    /// There is no route out. The shell only sees what was tried.
    Tap,
}

impl Uplink {
    pub fn name_server(self) -> Ipv4Addr {
        match self {
            Self::Tun => Ipv4Addr::new(10, 0, 2, 3),
            Self::Tap => Ipv4Addr::new(127, 0, 0, 53),
        }
    }
}

/// Whom commands run as, by the environment's own numbers.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    /// With `None`, the commands stay in the groups that the shell has on the host.
    pub groups: Option<Vec<u32>>,
    pub powers: Powers,
    /// Whether root may give a file capabilities.
    pub sets_capabilities: bool,
    /// Whether only checks may open raw sockets, which can read and forge what loopback carries.
    pub guards_loopback: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Powers {
    None,
    /// Root, where no other user exists. Changes of owner and of user only seem to succeed.
    LoneRoot,
    /// The powers that the user would have in a container, where set-user-id programs work.
    Container(IdRange),
}

/// Says that a container or a phase has begun.
#[derive(Default, Serialize, Deserialize)]
pub struct Ready {
    pub has_unix_sockets: bool,
    /// What each of the descriptors that come with it is.
    pub descriptors: Vec<Descriptor>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Descriptor {
    /// The workspace's folder, if no overlay shows its files and the shell must fill it.
    EmptyWorkspace,
    /// The image's files, as they were.
    Image,
    /// The layer above them, which has all that was changed.
    Upper,
    /// The image's folder that the volume at this path hides.
    Beneath(PathBuf),
    Netlink,
    ProxyListener,
    Tun,
    /// Takes the TCP connections that the shell turns back through the tun device.
    TunListener,
    /// A raw socket that gets a copy of each query to the name server.
    QueryTap,
    /// One of a phase's private folders, by its path.
    Private(PathBuf),
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Comes with a socket for the `Result<Report, Fault>`, with stdout and stderr, and perhaps
    /// with stdin. Closing the socket ends the command.
    Start(Command),
    /// Comes with pipes that nobody reads any more, whose writers must neither block nor die.
    Drain,
    /// Comes with a socket for the `Result<(), Fault>`, which comes with the file.
    Open(Opening),
    /// Asks for a connection from the container, which comes as an opened file does.
    Dial(SocketAddrV4),
    /// Asks for a socket that listens there, or else on any port, which comes as an opened file does.
    Listen(SocketAddrV4),
    /// Starts the container's own program. It has no answer.
    Serve(Service),
    /// Comes with a socket for the `Result<ServiceState, Fault>`.
    ReadService { needs_port: bool },
    /// Comes with a socket for the `Result<bool, Fault>`: whether its own writes to disk are too many.
    IsOverPolledQuota,
    /// Comes with a socket for the `Result<bool, Fault>`: whether any other process runs.
    HasProcesses,
    /// Ends every process. Comes with a socket for the `Result<(), Fault>`.
    Halt,
    /// The answer is a `Result<Ready, Fault>`, which comes with the private folders.
    Enter(Phase),
    /// Comes with a socket for the `Result<Vec<Fake>, Fault>`: the fakes since the last such request.
    TakeFakes,
    /// Comes with a socket for the `Result<String, Fault>`: the end of the container's log.
    ReadLog,
}

/// A change of user or owner that was not really made, since the container lacks that id.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Fake {
    pub program: String,
    pub id: u32,
    pub is_of_user: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Opening {
    pub path: PathBuf,
    pub purpose: Purpose,
    /// The places that its links may lead to.
    pub within: Vec<PathBuf>,
}

impl Opening {
    /// The path with its links resolved.
    pub fn destination(&self) -> io::Result<PathBuf> {
        let resolve = |path: &Path| follow_links(path, &mut 0);
        let path = resolve(&self.path);
        let holds = |place: &PathBuf| path.starts_with(place) || path.starts_with(resolve(place));
        if !self.within.iter().any(holds) {
            let cause = "a link leads outside the folders that the tools work in";
            return Err(io::Error::other(cause));
        }
        Ok(path)
    }
}

/// An absolute path with no link in it. A link counts though it leads to nothing, since a write
/// would create its target.
fn follow_links(path: &Path, followed: &mut u8) -> PathBuf {
    const MAX_LINKS: u8 = 40;
    path.components().fold(PathBuf::new(), |mut at, part| {
        if part == Component::ParentDir {
            at.pop();
            return at;
        }
        match at.join(part).read_link() {
            Ok(target) if *followed < MAX_LINKS => {
                *followed += 1;
                follow_links(&at.join(target), followed)
            }
            _ => at.join(part),
        }
    })
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    Read,
    /// Creates the file and the folders above it.
    Write,
    List,
    /// Creates a folder for the operator to fill, whoever runs the commands.
    Upload,
    /// Lists a folder whoever runs the commands, if no link leads to it.
    Download,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Command {
    pub program: Program,
    pub persistent: bool,
    pub folder: PathBuf,
    pub variables: BTreeMap<String, String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Program {
    Script(Shell, String),
    /// A program and its arguments. The image needs no shell for it.
    Words(Vec<String>),
}

#[derive(Serialize, Deserialize)]
pub struct Service {
    pub command: Command,
    pub restart: Restart,
    /// Whether its input stays open, so that a shell waits.
    pub has_open_input: bool,
    /// Whether all the container's processes end with it.
    pub is_sidecar: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub enum Restart {
    #[default]
    Never,
    /// So many times at most.
    OnFailure(u32),
    Always,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ServiceState {
    pub is_running: bool,
    /// It runs, and none of its threads has work to do.
    pub is_at_rest: bool,
    /// It will not be started again.
    pub has_ended: bool,
    pub last_end: Option<Status>,
    pub restarts: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Shell {
    Sh,
    Bash,
}

/// How a command ended.
#[derive(Clone, Serialize, Deserialize)]
pub enum Status {
    /// The exit status, or 128 plus the number of a fatal signal.
    Exited(i32),
    NotStarted(String),
    /// It passed the quota of this name.
    OverQuota(String),
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub status: Status,
    pub notices: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Fault {
    pub message: String,
    pub errno: Option<i32>,
}

impl From<anyhow::Error> for Fault {
    fn from(error: anyhow::Error) -> Self {
        let cause = error.root_cause();
        let errno = match cause.downcast_ref::<rustix::io::Errno>() {
            Some(errno) => Some(errno.raw_os_error()),
            None => cause.downcast_ref().and_then(io::Error::raw_os_error),
        };
        Self {
            message: format!("{error:#}"),
            errno,
        }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self {
            message: error.to_string(),
            errno: error.raw_os_error(),
        }
    }
}

impl From<Fault> for io::Error {
    fn from(Fault { message, errno }: Fault) -> Self {
        errno.map_or_else(|| Self::other(message), Self::from_raw_os_error)
    }
}
