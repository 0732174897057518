"""What a check found of a cell, as a clause that can follow the arm's name and a colon."""

from collections.abc import Iterable

from enginelab.analysis import stored_run
from enginelab.analysis.checks import (
    broken_models,
    failures,
    gpu,
    load,
    loops,
    peers,
    quality,
    replicas,
    streams,
    work,
)
from enginelab.analysis.finding import Finding
from enginelab.common.text import count, join
from enginelab.quality.judgement import why_it_fails
from enginelab.report.text.words import named

CHECK_WORDS = {"divergence": "divergence", "needles": "long-context recall", "tool_calls": "tool calls"}
_MOST_ERROR_CHARS = 200
_MOST_EXAMPLE_CHARS = 60
_REPEAT_ADVICE = "; `unique_prompts: true` prevents that"
_NO_TPOT = "so their TPOT is unknown and meets no limit"


def flags_text(findings: Iterable[Finding]) -> str:
    return "; ".join(map(flag_text, findings))


def flag_text(finding: Finding) -> str:
    for words in (_of_failures, _of_work, _of_streams, _of_load, _of_hardware, _of_answers):
        if text := words(finding):
            return text
    raise NotImplementedError(f"no words for {finding!r}")


def _in_brackets(cause: str | None) -> str:
    return f" ({cause})" if cause else ""


def _of_failures(finding: Finding) -> str | None:
    match finding:
        case failures.NotMeasured():
            return "it has not been measured yet"
        case failures.NothingSent():
            return "no request was sent"
        case failures.UnfinishedImport():
            return "its file marks the benchmark as cancelled or incomplete"
        case failures.LaunchFailed(cause) | failures.EngineFailed(cause):
            return cause
        case failures.FailedRequests(failed, requests, error):
            quoted = _in_brackets(error and error[:_MOST_ERROR_CHARS])
            return f"{failed:,.0f} of {requests:,.0f} requests failed{quoted}"
        case failures.FailedToRelaunch(cause):
            return f"its engine did not start for a further repeat{_in_brackets(cause)}"
        case failures.MissingRepeats(repeats, asked, cause):
            return f"it has {repeats} of {asked} repeats{_in_brackets(cause)}"
        case stored_run.DamagedTrial(files):
            return f"a damaged file is left out ({join(files)})"
        case stored_run.MissingTrial(repeat):
            return f"its repeat {repeat + 1} is missing"
        case stored_run.MissingLaunch():
            return "the record of one of its launches is missing or damaged"
        case stored_run.ServerChanged(change, later_trials):
            return f"{change}, so its figures leave out {count(later_trials, 'later trial')}"
    return None


def _of_work(finding: Finding) -> str | None:
    match finding:
        case work.ShortOutput(share) | work.LongOutput(share):
            return f"it generated {share:.0%} of the output tokens asked for"
        case work.CappedOutput(share):
            return f"{share:.0%} of the replies were cut at the request's token limit"
        case work.PromptMismatch(counted, sent, is_sent_exact):
            about = "" if is_sent_exact else "at least "
            return f"it counted {counted:,.0f} tokens in prompts of {about}{sent:,.0f}"
        case work.RepeatedPrompts(share):
            return (
                f"{share:.0%} of the prompts had been sent before, "
                f"so a cache may have held them{_REPEAT_ADVICE}"
            )
        case work.WarmCache(share, has_repeated_prompts):
            advice = _REPEAT_ADVICE if has_repeated_prompts else ""
            return f"a cache held {share:.0%} of the prompt tokens, unintended{advice}"
        case work.UnlikeRepeats(side, least, most):
            lengths = f"from {least:,.0f} to {most:,.0f} {side} tokens a request"
            return f"its repeats had {lengths}; import the files again"
        case peers.UnequalWork(side, mean, usual):
            return f"its requests had {mean:,.0f} {side} tokens on average, against {usual:,.0f} elsewhere"
    return None


def _of_streams(finding: Finding) -> str | None:
    match finding:
        case streams.UnknownTokens():
            return "the server gave no token counts, and there is no `tokenizer` to estimate them"
        case streams.EstimatedTokens():
            return "the server gave no token counts, so they are a tokenizer's estimates"
        case streams.BufferedStream(None):
            return "its replies arrived all at once, so its TPOT is unknown"
        case streams.BufferedStream(share):
            return (
                f"{share:.0%} of the replies arrived all at once, as from a gateway that buffers, {_NO_TPOT}"
            )
        case streams.MiscountedTokens(share):
            return (
                f"in {share:.0%} of the replies, "
                f"the server's token count does not fit what it streamed, {_NO_TPOT}"
            )
        case streams.LateFirstToken(tokens):
            return (
                f"about {tokens:,.0f} tokens were generated before a reply began to arrive, "
                "so TTFT includes them and TPOT covers only the rest"
            )
        case streams.Unpooled():
            return "its files hold no requests, so each percentile is the median of theirs"
    return None


def _of_load(finding: Finding) -> str | None:
    match finding:
        case load.ClientSaturated(cpu_share, behind_ms):
            return (
                f"the load client could not keep up ({cpu_share:.0%} of a core, {behind_ms:,.0f} ms behind)"
            )
        case load.LateSends(late_ms):
            return f"requests left {late_ms:,.0f} ms late on average, which lightens the load"
        case load.MergedReads(share):
            return (
                f"the load client read {share:.0%} of the events along with later ones, "
                "so stalls are overstated"
            )
        case load.LoadNotReached(peak, users):
            return f"at most {peak:,} of {users:,} requests were in flight"
        case load.RateNotOffered(offered_per_s, asked_per_s):
            return f"it was sent {offered_per_s:.3g} requests a second, not the {asked_per_s:g} asked for"
        case load.QueueGrows():
            return "requests arrived faster than they were served, so a longer trial would show longer waits"
        case replicas.UnevenLoad(requests):
            total = sum(requests)
            return (
                f"its replicas' load was uneven: one got {max(requests) / total:.0%} of a trial's {total:,} "
                f"requests and another {min(requests) / total:.0%}, where {1 / len(requests):.0%} is even"
            )
        case replicas.UnevenQueues(in_flight):
            return (
                f"its replicas' queues were uneven: in one trial the busiest held {max(in_flight):,.1f} "
                f"requests on average, and the idlest {min(in_flight):,.1f}"
            )
    return None


def _of_hardware(finding: Finding) -> str | None:
    match finding:
        case load.PartialMetrics():
            return (
                "the server's metrics cover only part of the load, as when a router passes on those of "
                "one replica, so its cache and queue figures are left out"
            )
        case gpu.GpuShared():
            return "another process was using the GPU"
        case gpu.GpuThrottled(share):
            return f"the GPU was throttled in {share:.0%} of the samples"
        case gpu.TooGood(share):
            return (
                f"its throughput is {share:.0%} of what the hardware allows, "
                "so some work was skipped or miscounted"
            )
        case peers.UnlikeHardware(hardware, usual):
            return f"it ran on {', '.join(hardware)}, and the rest on {usual}"
    return None


def _of_answers(finding: Finding) -> str | None:
    match finding:
        case loops.DegenerateOutput(share):
            return f"{share:.0%} of the replies loop, repeating the same text over and over"
        case loops.LoopsAlone(share, other_arm, other_share):
            other = f"{named(other_arm)} in {other_share:.0%} on the same prompts"
            return f"it loops in {share:.0%} of its replies, and {other}"
        case broken_models.BrokenModel(answer):
            example = f"“{answer.prompt}” gave “{answer.text[:_MOST_EXAMPLE_CHARS].strip()}”"
            return (
                f"its model seems broken, since other arms answer simple prompts and it does not: {example}"
            )
        case quality.CrashedInCheck(cause):
            return cause
        case quality.QualityUnknown(check, cause):
            return f"its {CHECK_WORDS[check]} could not be judged ({cause})"
        case quality.QualityFailed():
            return f"it {why_it_fails(finding.scores)}"
    return None
