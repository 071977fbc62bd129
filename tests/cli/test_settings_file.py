import pytest

import surefoot
from surefoot.cli.settings_file import read_settings
from surefoot.settings import Settings, validated

CLEAN = 'algo = "ppo"\nnum_envs = 4\nsteps = 200_000\n\n[env_kwargs]\nGravity = 3\n'


def settings_in(folder, content):
    (folder / "a.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return validated(Settings, read_settings(folder / "a.toml", {}))


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        '# My run\n\ntitle = "First try"\n' + CLEAN,
        "[Train]\n" + CLEAN.replace("num_envs", "Num-Envs").replace("ppo", "PPO"),
        CLEAN.replace("200_000", '"200K"'),
        CLEAN.replace("200_000", "2e5"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_settings(content, tmp_path):
    expected = Settings(algo="ppo", num_envs=4, steps=200_000, env_kwargs={"Gravity": 3})
    assert settings_in(tmp_path, content) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        ("My run\n" + CLEAN, "line 1.*'My run'"),
        ("seed = 1\nsteps = 200k", "line 2.*'steps = 200k'"),
        ("seed = 1\nSeed = 2", "sets seed twice"),
        ("gama = 0.9", "Did you mean 'gamma'"),
        ('gamma = "0,9"', "must be a number"),
        ("#" * 2**21, "over the limit"),
    ],
    ids=range(7),
)
def test_any_other_is_refused_with_its_cause(content, message, tmp_path):
    with pytest.raises(surefoot.SettingError, match=message):
        settings_in(tmp_path, content)
