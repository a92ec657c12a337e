use std::path::Path;

use super::{Outline, Reused, Role};

const SETTINGS: [&str; 3] = [
    "python a.py --feature-file data/f.npy --to {out}",
    "data:\n  features: data/f.npy\n  out: out",
    "F=\"data/f.sh\"; [ -s \"$F\" ] || make >\"$F\"; [ -f data/train.csv ] || exit; sort > data/f.npy",
];
const PATHS: [&str; 7] = [
    "data/train.csv",
    "data/train.csv.pkl",
    "data/train.pkl",
    "data/f.npy",
    "data/f_3.npz",
    "data/tokens",
    "config.json",
];

fn find(programs: &[&str]) -> Reused {
    let mut outline = Outline::default();
    programs.iter().for_each(|it| outline.add_program(it));
    Reused::among(&super::find(&outline, &SETTINGS))
}

fn files(reused: &Reused) -> Vec<&'static str> {
    PATHS.into_iter().filter(|path| reused.may_make("".as_ref(), path.as_ref())).collect()
}

fn folders(reused: &Reused) -> Vec<&'static str> {
    let makes = |path: &&str| reused.makes_folder_of("a".as_ref(), &Path::new(path).join("a"));
    PATHS.into_iter().filter(makes).collect()
}

#[test]
fn a_name_that_is_put_together() {
    let beside = "src = 'data/train.csv'\nkept = Path(src).with_suffix('.pkl')\n\
                  if kept.exists():\n  x = load(kept)\nelse:\n  dump(read(src), kept)";
    assert_eq!(files(&find(&[beside])), ["data/train.pkl"]);
    let added = "src = 'data/train.csv'\nif not isfile(src + '.pkl'): dump(x, src + '.pkl')";
    assert_eq!(files(&find(&[added])), ["data/train.csv.pkl"]);
    let tried = "p = f'data/f_{n}.npz'\ntry:\n\n  x = np.load(p)\nexcept OSError:\n  np.savez(p)";
    assert_eq!(files(&find(&[tried])), ["data/f_3.npz"]);
    assert!(find(&[]).makes_by_name(Path::new("data/f.sh")));
}

#[test]
fn a_path_is_followed_through_settings_calls_and_files() {
    let helper = "def kept(make, path, n=1):\n  if os.path.exists(path):\n    return load(path)\n  \
                  dump(make(), open(path, 'wb'))";
    let class = "class Set:\n  def __init__(self, file='data/f.npy'):\n    self.file = file\n    \
                 if not self.file.exists(): self.make()\n  def make(self):\n    save(self.file)";
    let all: [&[&str]; 12] = [
        &["if not os.path.exists(args.feature_file):\n  np.save(args.feature_file, x)"],
        &["p = cfg['data']['features']\nif not exists(p):\n  np.save(p, x)"],
        &["cfg = load('config.json')\nif not exists(cfg['features']): save(cfg['features'])"],
        &[helper, "x = kept(lambda: read('data/train.csv', 1), 'data/f.npy')"],
        &["F = 'data/f.npy'", "x = kept(path=F, make=make)", helper],
        &[class],
        &["if not exists('data/f.npy'):\n  pd.concat(parts).to_pickle('data/f.npy')"],
        &["if not exists('data/f.npy'):\n  t = clean(read_csv(URL))\n  t.to_pickle('data/f.npy')"],
        &["p = 'data/f.npy'\nif not exists(p):\n  t = p + '.tmp'\n  save(t)\n  os.replace(t, p)"],
        &["if not exists('data/f.npy'):\n  import prepare", "to = 'data/f.npy'\nnp.save(to, x)"],
        &["def build(to):\n  save(x, to)\nF = 'data/f.npy'\nif exists(F) == False:\n  build(F)"],
        &["p = 'data/f.npy'\ntry:\n  t = time()\n  load(p)\nexcept OSError:\n  save(p)"],
    ];
    for programs in all {
        assert_eq!(files(&find(programs)), ["data/f.npy"], "{programs:?}");
    }
}

#[test]
fn a_folder_that_is_filled_only_if_it_is_missing() {
    for program in [
        "d = 'data/tokens'\nif isdir(d):\n  x = load_from_disk(d)\nelse:\n  x.save_to_disk(d)",
        "d = Path('data/tokens')\nif not d.exists():\n  d.mkdir()\n  save(x, d / 'a.pt')",
        "def fill(to):\n  save(x, to / 'a')\nd = 'data/tokens'\nif not exists(d):\n  fill(d)",
    ] {
        assert_eq!(folders(&find(&[program])), ["data/tokens"], "{program}");
    }
}

#[test]
fn inputs_outputs_and_downloads_are_not_reused() {
    for program in [
        "p = 'data/train.csv'\nif not exists(p): sys.exit()\nsave(join('data', 'f.npy'), x)",
        "p = 'data/train.csv'\nif exists(p):\n  read(p)\np = 'model.pt'\nsave(x, p)",
        "def a():\n  p = 'data/train.csv'\n  if exists(p): read(p)\ndef b(p):\n  save(x, p)",
        "d = 'data/tokens'\nif not exists(d):\n  os.makedirs(d)\nsave(x, join(d, 'a.pt'))",
        "p = 'data/f.npy'\nif exists(p):\n  print(p)\n  os.remove(p)\nsave(x, p)",
        "p = 'data/f.npy'\nsave(x, p)\nif exists(p):\n  load(p)",
        "p = 'data/f.npy'\nif not exists(p):\n  open(p, 'wb').write(requests.get(url).content)",
        "p = 'data/f.npy'\nif exists(p):\n  print('saved', p, args.save)\n  restore(p, args.save)",
        "p = join(args.to, 'f.npy')\nif exists(p):\n  load(p)\nsave(x, p)",
        "add_argument('--on', action='store_true')\nif args.on and exists('f.npy'): 1\nsave('f.npy')",
        "p = 'data/f.npy'\nfor it in all:\n  if best: save(p)\nif exists(p):\n  load(p)",
        "while exists(f'f_{i}.npz'):\n  i += 1\nsave(f'f_{i}.npz')",
        "def log(p):\n  if not exists(p): open(p, 'w')\n  open(p, 'a')\nlog('data/train.csv')",
        "p = 'data/train.csv'\nif exists(p):\n  t = pd.concat([pd.read_csv(p), t])\nt.to_csv(p)",
        "p = 'data/f.npy'\nif not exists(p):\n  p = other()\nload(p)",
        "for p in ['data/f.npy']:\n  if not exists(p):\n    note(p)\n    continue\n  load(p)",
        "if exists('data/f.npy'):\n  load('data/f.npy')\nelse:\n  x = zeros(3)",
        "if not exists('data/f.npy'):\n  ZipFile('f.zip').extractall()",
        "if not exists('out/train.csv'):\n  t.to_csv('out/train.csv')",
        "from_pretrained(name, cache_dir='data/tokens')",
        "if not exists('data/f.npy'):\n  m = 'no {}'.format('data/f.npy')\n  raise OSError(m)",
        "if not exists('data/f.npy'):\n  parser.print_usage()\n  sys.exit(1)",
        "def die(m):\n  sys.exit(m)\nif not exists('data/f.npy'):\n  die('no')",
        "if !isfile(\"data/f.npy\")\n  throw(ArgumentError())\nend",
        "if not isdir('data/tokens'):\n  os.system('mkdir -p data/tokens')",
        "if exists('data/f.npy'):\n  x = load()\nelse:\n  x = other().to_numpy()",
        "p = 'data/train.csv'\nm = 'a' if exists(p) else 'w'\nopen(p, m).write(row)",
        "def é(é, (:\n  if é.é.exists(é[', ): é.save(é",
    ] {
        assert!(files(&find(&[program])).is_empty(), "{program}");
    }
}

/// Returns the paths that a shell script makes, as files or through a folder.
fn made_by_script(script: &str) -> Vec<&'static str> {
    let reused =
        Reused::among(&super::find(&Outline::default(), &[script, "sh run.sh data/f.npy"]));
    PATHS.into_iter().filter(|it| reused.may_make(it.as_ref(), it.as_ref())).collect()
}

#[test]
fn any_work_that_waits_for_a_missing_path_makes_it() {
    for program in [
        "if not exists('data/f.npy'):\n  subprocess.run(['python', 'prepare.py'])",
        "if not exists('data/f.npy'):\n  library.train(prefix='data/f')",
        "if exists('data/f.npy'):\n  x = load()\nelse:\n  x = library.build(to='data/f.npy')",
        "for n in ['f']:\n  if isfile(f'data/{n}.npy'):\n    print(n)\n    continue\n  work(n)",
        "ready = exists('data/f.npy')  # or not\nif not ready:\n  prepare()",
        "def ready():\n  return exists('data/f.npy')\nif not ready():\n  prepare()",
        "def place(n):\n  return join('data', n + '.npy')\nif not exists(place('f')): prepare()",
        "if len(glob('data/*.npy')) == 0:\n  prepare()",
        "add_argument('to')\nif not exists(args.to): prepare()",
        "p <- file.path('data', sprintf('%.2f.npy', n))\nif (!file.exists(p)) source('prepare.R')",
        "if ~exist('data/f.npy', 'file')\n  prepare()\nend",
        "p = '{0}/{name}.npy'.format('data', name=n)\nif not exists(p): prepare()",
        "p = '%s/%03d.npy' % ('data', n)\nif not exists(p): prepare()",
        "def load(p='data/f.npy'): open(p)\ntry: load()\nexcept: x = 1\nsave(x, 'data/f.npy')",
        "p = 'data/f.npy'\nif exists(p):\n  done = read(p)\nopen(p, 'a').write(row)",
        "self.n = args.n\nself.p = f'a{self.n}.pt'\nself.p = 'data/f.npy'\nif not exists(self.p): go()",
        "if not exists('data/f.npy'): np.save('data/f.npy', hourly(prefetch=2))",
        "@cache_results('data/f.npy')\ndef read():\n  pass",
    ] {
        let mut outline = Outline::default();
        outline.add_program(program);
        let reused = Reused::among(&super::find(&outline, &["python a.py --lr 1 data/f.npy"]));
        let found = files(&reused);
        assert!(found.contains(&"data/f.npy") && !found.contains(&"data/train.csv"), "{program}");
    }
}

#[test]
fn a_folder_of_checkpoints_or_of_a_librarys_work() {
    for program in [
        "Arguments(output_dir='data/tokens')\ntrain(resume_from_checkpoint=True)",
        "d = 'data/tokens'\nlast = get_last_checkpoint(d)\nsave(x, join(d, f'{n}.pt'))",
        "PersistentDataset(files, cache_dir=Path('data') / 'tokens')",
        "memory = joblib.Memory('data/tokens')",
    ] {
        assert_eq!(folders(&find(&[program])), ["data/tokens"], "{program}");
    }
}

#[test]
fn a_script_makes_what_it_works_for() {
    for script in [
        "[ -f data/f.npy ] || python prepare.py",
        "if [ ! -s \"$1\" ]; then\n  python prepare.py\nfi",
        "D=${D:-data}; N=f\n[[ -e $D/$N.npy ]] && exit 0\nprepare",
        "if test -f {data.x}/f.npy; then use; else make {data.x}/f.npy; fi",
        "[ -f data/f.npy ] && R=\"--resume data/f.npy\"; train $R",
        "all:\n\t[ -f data/f.npy ] || prepare\n\techo it's done",
    ] {
        assert_eq!(made_by_script(script), ["data/f.npy"], "{script}");
    }
    assert_eq!(made_by_script("[ -d data/tokens ] || prepare"), ["data/tokens"]);
}

#[test]
fn a_script_makes_no_input_download_or_tally() {
    for script in [
        "[ -f data/f.npy ] || { echo missing >&2; exit 1; }; train",
        "[ -f data/f.npy ] || (wget $URL; unzip f.zip)",
        "[ -f data/f.npy ] || sh scripts/download.sh",
        "[ -f data/f.npy ] || fail 'no data'",
        "[ -f data/f.npy ] || { echo 'see <README>'; exit 1; }",
        "[ -f data/f.npy ] || { wget $URL; touch data/done; }",
        "[ -d data/tokens ] || mkdir data/tokens",
        "[ -f data/f.npy ] && rm data/f.npy; make",
        "if [ -f data/f.npy ]; then evaluate; else train; fi",
        "[ -f data/f.npy ] || F=other.npy",
        "[ -f data/train.csv ] || echo a,b > data/train.csv; echo 1,2 >> data/train.csv",
        "[ -f {out}/f.npy ] || prepare; [ -f $LABQ_OUT/f.npy ] || prepare",
    ] {
        assert!(made_by_script(script).is_empty(), "{script}");
    }
}

#[test]
fn paths_with_other_roles() {
    for (program, script, role, path) in [
        ("if exists('w.pt'):\n  load('w.pt')", "", Role::OptionalInput, "w.pt"),
        ("n = len(glob('set/*.txt'))", "", Role::OptionalInput, "set/*.txt"),
        ("", "[ -f w.pt ] && I='--init w.pt'", Role::OptionalInput, "w.pt"),
        ("R = '/p'\nos.chdir(R)", "", Role::WorkingFolder, "/p"),
        ("", "P=$HOME/p\ncd \"$P\" || exit", Role::WorkingFolder, "~/p"),
        ("sys.path.insert(0, '/p')", "", Role::FirstImportFolder, "/p"),
        ("open(c['to'] + '/m', 'w').write(x)", "to: /p", Role::Overwritten, "/p/m"),
        ("", "sort a > /p/m", Role::Overwritten, "/p/m"),
    ] {
        let mut outline = Outline::default();
        outline.add_program(program);
        let uses = super::find(&outline, &[script]);
        let found = Vec::from_iter(uses.iter().map(|it| (it.role, it.template.as_str())));
        assert_eq!(found, [(role, path)], "{program}{script}");
    }
}
