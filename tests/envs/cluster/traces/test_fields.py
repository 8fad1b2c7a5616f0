"""The fields of SWF, sacct and Batsim mean what their definitions say."""

import pytest

from jaxrl import UsageError, make
from jaxrl.envs.cluster import read_trace
from tests.envs.cluster.traces.test_formats import JOBS, MARCH, SWF, fixed_width, jobs

SAME_JOB = "another record of the same job"


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, processors=64):
        path = tmp_path / str(len(list(tmp_path.iterdir())))
        path.write_text(content)
        return read_trace(path, processors)

    return write_and_read


def swf(*records):
    line = "{} {} -1 {} {} -1 -1 -1 900 -1 {}" + " -1" * 7 + "\n"  # id, submit, run, size, status
    return "".join(line.format(*record) for record in records)


def with_further(*endings):
    lines = SWF.splitlines()
    return "\n".join(lines[:3] + [x + y for x, y in zip(lines[3:], endings, strict=True)])


@pytest.mark.parametrize(
    "endings",
    [
        [" {3,3} short 1:ppn=2#é"] * 3,
        [" 7 0.5"] * 3,
        [" a", "", " two words"],
        ["", " note", ""],
        [" 7 a", " 8 two words", " 9"],
    ],
)
def test_columns_after_the_18th_are_ignored(read, endings):
    assert jobs(read(with_further(*endings))) == JOBS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_further("", " 7", ""), "line 5: This job has 19 fields, but the first has 18"),
        (with_further(" 7", "", ""), "line 5: This job has 18 fields, but the first has 19"),
        (SWF.replace("\n5 ", " 5 "), "line 5: This job has 36 fields"),
        (with_further(" a", " b", " c").replace("-1 b", "b"), r"line 5: Field 18 \(think"),
    ],
)
def test_swf_that_may_be_misread_is_refused(read, content, message):
    with pytest.raises(UsageError, match=message):
        read(content)


def test_real_logs_with_further_columns_or_none(traces):
    trace = read_trace(traces / "wagap-2013.swf.gz", 2176)
    assert (len(trace), trace.dropped) == (17_898, {"no run time": 2})
    assert jobs(trace)[0] == ("0", 1356996147, 56011, 64, 86400)
    trace = read_trace(traces / "hpc2n.swf.gz")
    assert (len(trace) + sum(trace.dropped.values()), trace.processors) == (3170, 240)


@pytest.mark.parametrize(
    "records",
    [
        [(1, 5, 70, 4, 1), (1, 5, 30, 4, 2), (1, -1, 40, 4, 3), (2, 8, 9, 1, 5)],
        [(1, 5, 30, 4, 2), (1, 90, 40, 4, 4), (1, 5, 70, 4, 0), (2, 8, 9, 1, 0)],
        [(1, 5, 30, 2, 2), (1, -1, 15, 4, 2), (1, -1, 25, 2, 3), (2, 8, 9, 1, 1)],
        [(1, 5, 30, 4, 2), (2, 8, 9, 1, 3), (1, 50, 15, 4, 2), (1, 90, 25, 4, 4)],
    ],
    ids=["summary first", "summary last", "parts alone", "parts apart"],
)
def test_a_job_that_ran_in_parts_is_replayed_once(read, records):
    trace = read(swf(*records))
    assert jobs(trace) == [("1", 5, 70, 4, 900), ("2", 8, 9, 1, 900)]
    assert trace.dropped == {SAME_JOB: 2}


def test_a_part_of_unknown_length_leaves_its_job_without_a_run_time(read):
    trace = read(swf((1, 5, 30, 4, 2), (1, -1, -1, 4, 3), (2, 8, 9, 1, 1)))
    assert trace.dropped == {SAME_JOB: 1, "no run time": 1}


@pytest.mark.parametrize(
    ("header", "warns"),
    [
        ("; MaxProcs: 48 (16 32)\n", False),
        ("; MaxProcs: 48(16, 32)\n", False),
        ("; MaxProcs: 48\n; MaxProcs: 48\n", False),
        ("; MaxProcs: 48\n; maxprocs: 16\n", True),
        ("; MaxProcs: 48 16\n", True),
    ],
)
def test_several_sizes_in_a_header(read, header, warns, caplog):
    assert read(header + swf((1, 0, 5, 1, 1)), None).processors == 48
    assert ("MaxProcs is given as 48 and as 16" in caplog.text) == warns


def sacct(*rows, header="JobID|Submit|Start|ElapsedRaw|NCPUS|State"):
    """`@5` stands for five minutes into March."""
    text = "\n".join([header, *rows, ""])
    for minute in range(10):
        text = text.replace(f"@{minute}", f"2024-03-01T00:0{minute}:00")
    return text


def brief(trace):
    return [(name, (submit - MARCH) // 60, run, size) for name, submit, run, size, _ in jobs(trace)]


@pytest.mark.parametrize(
    "save",
    [str, lambda x: x.replace("\n", "|\n"), lambda x: x.replace("|", ",")],
    ids=["-P", "-p", "--delimiter"],
)
def test_overlapping_exports_count_each_job_once(read, save, caplog):
    both = "1|@0|@0|60|2|CANCELLED by 12", "1.0|@0|@0|60|2|CANCELLED", "4|@1|@1|5|1|REQUEUED"
    early = sacct(*both, "2|@2|@2|30|4|RUNNING", "3|@3|Unknown|0|0|PENDING")
    late = sacct(*both, "2|@2|@2|90|4|COMPLETED", "3|@3|@4|10|1|FAILED")
    for content in (early + late, late + early):
        trace = read(save(content))
        assert brief(trace) == [("1", 0, 60, 2), ("4", 1, 5, 1), ("2", 2, 90, 4), ("3", 3, 10, 1)]
        assert trace.dropped == {SAME_JOB: 3, "no end yet": 1}
    assert "differ" not in caplog.text


def test_without_a_state_the_longest_record_of_a_job_stays(read):
    content = sacct("1|@0|30|2", "1|@0|90|2", header="JobID|Submit|ElapsedRaw|NCPUS")
    assert brief(read(content)) == [("1", 0, 90, 2)]


def test_requeued_and_resized_runs_and_reused_ids_each_held_processors(read, caplog):
    rows = "1|@0|30|2|REQUEUED", "1|@0|50|2|COMPLETED", "2|@1|60|8|RESIZING", "2|@2|70|4|TIMEOUT"
    rows += "3|@3|10|1|COMPLETED", "3|@9|10|1|COMPLETED", "4|@9|10|1|REVOKED"
    trace = read(sacct(*rows, header="JobID|Submit|ElapsedRaw|NCPUS|State"))
    assert (trace.run.tolist(), trace.dropped) == ([30, 50, 60, 70, 10, 10], {"state REVOKED": 1})
    assert "differ" not in caplog.text


@pytest.mark.parametrize(
    ("content", "count", "warns"),
    [
        ("id,submit,run,cpus\n1,0,5,1\n1,0,5,1", 1, False),
        ("submit,run,cpus\n0,5,1\n0,5,1", 2, False),
        ("id,submit,run,cpus\n,0,5,1\n,0,5,1", 2, False),
        ("id,task,submit,run,cpus\n1,1,0,5,1\n1,2,0,5,1", 2, True),
        ("JobID|Cluster|Submit|ElapsedRaw|NCPUS\n1|a|0|5|1\n1|b|0|5|1", 2, True),
        (sacct("1|@0|@0|120|1|COMPLETED", "1|@0|@1|60|1|COMPLETED"), 2, True),
    ],
)
def test_rows_that_may_be_other_jobs_stay(read, content, count, warns, caplog):
    assert len(read(content)) == count
    assert ("such as '1', have rows with one submit time" in caplog.text) == warns


def test_a_job_arrives_when_it_is_eligible(read):
    rows = "1|@0|@5|60|2", "2|@1|@1|30|1", "3|@2|Unknown|10|1", "4|@4|@3|20|1"
    trace = read(sacct(*rows, header="JobID|Submit|Eligible|ElapsedRaw|NCPUS"))
    assert brief(trace) == [("2", 1, 30, 1), ("3", 2, 10, 1), ("4", 4, 20, 1), ("1", 5, 60, 2)]


def test_an_eligible_cell_that_is_no_time_is_named_and_passed_over(read, caplog):
    trace = read("id,submit,eligible,run,size\n1,0,5,60,2\n2,1,yes,30,1\n")
    assert (trace.ids.tolist(), trace.submit.tolist()) == (["2", "1"], [1, 5])
    assert "line 3: eligible 'yes' is not seconds" in caplog.text


@pytest.mark.parametrize("statuses", [(3, 4), (1, 3, 1)])
def test_parts_of_jobs_that_share_an_id_stay_apart_with_a_warning(read, caplog, statuses):
    sharing = [(1, time, 5, 1, status) for time, status in enumerate(statuses)]
    trace = read(swf(*sharing, (2, 8, 3, 1, 2), (2, 8, 4, 1, 3)))
    assert trace.run.tolist() == [5] * len(statuses) + [7]
    assert "Several jobs have the id 1, so their partial" in caplog.text


def test_time_suspended_is_not_run_time(read):
    header = "JobID|Submit|Start|End|Suspended|NCPUS"
    assert read(sacct("1|@0|@1|@5|00:01:00|2", header=header)).run.tolist() == [180]
    both = sacct("1|@0|@1|@5|00:01:00|2|00:03:00", header=header + "|Elapsed")
    assert read(both).run.tolist() == [180]


@pytest.mark.parametrize("save", [str, lambda x: fixed_width(x, (-14, 19, 19, 19, 5, 5))])
def test_arrays_components_and_jobs_that_never_ran(read, save):
    rows = ["1_[2-9%2]|@0|Unknown|Unknown|1|PENDING", "2_[1,3]|@0|None|@1|0|CANCELLED by 12"]
    rows += ["1_1|@0|@0|@1|1|COMPLETED", "3|@0|None|@2|4|CANCELLED by 12", "4|@0|@0|@1|1|RUNNING"]
    rows += ["5+0|@1|@2|@4|2|FAILED", "5+0.0|@2|@2|@4|2|FAILED", "5+1|@1|@2|@4|8|FAILED"]
    trace = read(save(sacct(*rows, header="JobID|Submit|Start|End|NCPUS|State")))
    assert brief(trace) == [("1_1", 0, 60, 1), ("5+0", 1, 120, 2), ("5+1", 1, 120, 8)]
    assert trace.dropped == {"no end yet": 2, "no run time": 2}


def test_a_long_export_that_is_given_twice(data, tmp_path):
    once = data("sacct") / "jobs.txt.gz"
    (twice := tmp_path / "twice.gz").write_bytes(once.read_bytes() * 2)
    assert jobs(read_trace(twice, 704)) == jobs(read_trace(once, 704))


BATSIM = {
    "older": "allocated_processors,execution_time,jobID,requested_number_of_processors,"
    "requested_time,submission_time,success\n"
    "40,20.400000,a,1,50.000000,0.000000,1\n0-1 6,9.000000,b,3,-1.000000,2.600000,0\n",
    "newer": "job_id,workload_name,submission_time,requested_number_of_resources,requested_time,"
    "final_state,starting_time,execution_time,finish_time,allocated_resources,metadata\n"
    'a,w0,0.000000,1,50.000000,COMPLETED_SUCCESSFULLY,1.000000,20.400000,21.400000,40,""\n'
    'b,w0,2.600000,3,-1.000000,COMPLETED_KILLED,3.000000,9.000000,12.000000,0-1 6,""\n'
    'c,w0,4.000000,99,10.000000,REJECTED,,,,,""\n',
    "no run time": "job_id,submission_time,requested_number_of_resources,requested_time,"
    "starting_time,finish_time,allocated_resources\na,0,1,50,1,21.4,40\nb,2.6,3,-1,3,12,0-1 6\n",
}


@pytest.mark.parametrize("layout", BATSIM)
def test_batsim(read, layout):
    trace = read(BATSIM[layout])
    assert jobs(trace) == [("a", 0, 20, 1, 50), ("b", 3, 9, 3, 9)]
    assert trace.dropped == ({"state REJECTED": 1} if layout == "newer" else {})
    assert trace.without_estimate == 1


def test_outside_batsim_allocated_processors_is_a_count(read):
    assert read("submit,run,allocated_processors,requested_processors\n0,5,8,6").size == [8]


def test_a_stored_runs_windows_are_cut_to_a_trace_that_now_has_fewer_jobs(read, caplog):
    settings = {"trace": read(SWF).source, "start": 1, "stop": 5, "count": 4}
    with pytest.raises(UsageError, match="stop=5 is past the end"):
        make("cluster/trace", **settings)
    env = make("cluster/trace", **settings, jobs_checksum="crc32-00000000")
    assert (env.stop, env.count) == (3, 2)
    assert "cut to the 3 jobs" in caplog.text
    env = make("cluster/trace", **settings | {"start": 3}, jobs_checksum="crc32-00000000")
    assert (env.start, env.stop, env.count) == (0, 3, 3)
