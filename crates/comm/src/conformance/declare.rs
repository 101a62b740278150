//! The list of all the suite's cases.

/// Declares a `#[test]` for every promise. The argument is a [`Make`](crate::conformance::Make).
#[macro_export]
macro_rules! conformance_tests {
    ($make:expr) => {
        $crate::conformance_tests! { $make;
            delivery::messages_arrive_whole_once_and_in_order,
            delivery::frames_of_every_size_arrive_exactly,
            delivery::a_message_may_have_ten_thousand_frames,
            delivery::a_writer_waits_at_the_window,
            delivery::a_message_past_a_limit_is_refused_and_the_comm_lives,
            delivery::no_message_reaches_the_wrong_comm,
            delivery::both_ends_name_the_same_transport,
            ending::what_was_closed_stays_readable_after_the_writer_has_gone,
            ending::a_closing_side_keeps_receiving,
            ending::both_sides_may_close_together,
            ending::an_abort_fails_pending_calls_on_both_sides,
            ending::a_close_fails_if_the_peer_has_gone,
            ending::ending_one_comm_leaves_the_others,
            cancellation::dropped_calls_lose_and_tear_nothing,
            cancellation::dropped_connects_leave_the_listener_working,
            cancellation::an_abort_in_mid_transfer_tears_no_message,
            cancellation::handles_may_be_dropped_in_any_order,
        }
    };
    ($make:expr; $($module:ident::$case:ident,)*) => {$(
        #[test]
        fn $case() {
            $crate::conformance::run($crate::conformance::$module::$case($make));
        }
    )*};
}
